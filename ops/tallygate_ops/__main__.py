from tallygate_ops.cli import main

main(prog_name="tallygate")
