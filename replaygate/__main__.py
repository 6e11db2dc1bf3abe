from replaygate.cli.main import main

main()
