"""`python -m ray_efttsa` is the `efttsa` command."""

from ray_efttsa.cli import main

if __name__ == "__main__":
    main()
