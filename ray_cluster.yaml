# A CPU head and autoscaling GPU workers on AWS. Replace each REPLACE_ME; docker/README.md has the steps.
cluster_name: gaitlu
max_workers: 8
upscaling_speed: 1.0
idle_timeout_minutes: 5
auth_mode: token

provider:
  type: aws
  region: us-west-2
  use_internal_ips: true  # run `ray up` from inside the VPC, or over a VPN
  cache_stopped_nodes: false  # a stopped node's disk would keep footage

auth:
  ssh_user: ubuntu

docker:
  container_name: gaitlu
  head_image: REPLACE_ME/gaitlu:cpu
  worker_image: REPLACE_ME/gaitlu:cuda
  pull_before_run: true
  run_options:
    - --init
    - --ulimit nofile=65536:65536
  head_run_options:
    - --env AWS_EC2_METADATA_DISABLED=false  # the build reaches S3 with the head's instance role
    - --env RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/  # `ray start` reports once even with statistics off

head_node_type: head
available_node_types:
  head:
    # The head fetches every video and writes every shard, so it takes no worker.
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.2xlarge
      # Ubuntu with Docker, the NVIDIA Container Toolkit and a driver for CUDA 13. Ray's default image is too old.
      ImageId: &image ami-REPLACE_ME
      # Without a group of your own, Ray makes one that opens SSH to the world.
      SecurityGroupIds: &security_groups [sg-REPLACE_ME]
      SubnetIds: &subnets [subnet-REPLACE_ME]
      MetadataOptions: &metadata {HttpTokens: required}
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 300, VolumeType: gp3, Encrypted: true, DeleteOnTermination: true}
  gpu_worker:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g5.2xlarge
      ImageId: *image
      InstanceMarketOptions: {MarketType: spot}  # a lost worker costs only the spans that it was on
      SecurityGroupIds: *security_groups
      SubnetIds: *subnets
      MetadataOptions: *metadata
      BlockDeviceMappings: *disk

# Run on each host before it pulls its image: the place for a `docker login`.
# The command here stops a GPU node's launch if its driver predates CUDA 13, which the image's torch needs.
initialization_commands:
  - >-
    driver=$(nvidia-smi --query-gpu=driver_version --format=csv,noheader) || exit 0;
    test "${driver%%.*}" -ge 580 || { echo "NVIDIA driver $driver is too old: choose a newer ImageId"; exit 1; }
# The images hold everything. Left out, these would default to installing a nightly Ray.
setup_commands: []
head_setup_commands: []
worker_setup_commands: []
file_mounts: {}
cluster_synced_files: []

head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --object-manager-port=8076 --autoscaling-config=~/ray_bootstrap_config.yaml
    --dashboard-host=127.0.0.1 --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076 --disable-usage-stats
