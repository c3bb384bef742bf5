from thetalab.cli import main

main()
