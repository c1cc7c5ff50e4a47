from tightrope.cli.app import main

main()
