from daybreak.cli.main import main

main()
