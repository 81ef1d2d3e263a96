from riskcert.cli import main

main(prog_name="riskcert")
