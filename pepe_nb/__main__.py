"""`python -m pepe_nb`, the same as `pepe-nb`."""

from pepe_nb.cli.main import main

if __name__ == "__main__":
    main()
