# Two targets, cpu and cuda, on one Python and one Ray: every node of a cluster must run the same versions.
ARG PYTHON_IMAGE=python:3.11-slim-bookworm

FROM ${PYTHON_IMAGE} AS wheel
COPY . /source
RUN pip wheel --no-cache-dir --no-deps --wheel-dir /wheel /source

FROM ${PYTHON_IMAGE} AS system
# OpenCV needs libGL and glib. Ray's cluster launcher needs ps, rsync and ssh.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libgl1 libglib2.0-0 openssh-client procps rsync \
    && rm -rf /var/lib/apt/lists/*
# The uid of a cloud image's first user, who owns the files that Ray's launcher mounts.
RUN useradd --create-home --uid 1000 gaitlu \
    && install -d -o gaitlu -g gaitlu /data /home/gaitlu/.cache /home/gaitlu/.ray
COPY docker/install.sh docker/constraints.txt /opt/gaitlu/
# The list of opt-outs must outlive the container, so it goes in the folder that users mount.
ENV RAY_USAGE_STATS_ENABLED=0 GAITLU_OPTOUTS=/data/optouts.json
WORKDIR /data
# No ENTRYPOINT: Ray's launcher starts the container with `bash`.
CMD ["gaitlu", "--help"]

FROM system AS cuda
# torch's wheels carry the CUDA libraries, and the host gives the driver. torch.compile needs a compiler.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ \
    && rm -rf /var/lib/apt/lists/*
RUN --mount=from=wheel,source=/wheel,target=/wheel bash /opt/gaitlu/install.sh /wheel
ENV HOME=/home/gaitlu NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility,video
USER gaitlu

FROM system AS cpu
ARG TORCH_INDEX_URL
RUN --mount=from=wheel,source=/wheel,target=/wheel bash /opt/gaitlu/install.sh /wheel
ENV HOME=/home/gaitlu
USER gaitlu
