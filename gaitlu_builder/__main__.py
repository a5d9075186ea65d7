from gaitlu.cli import main

main(prog_name="gaitlu")
