"""python -m headrace."""

from headrace._cli.main import main

if __name__ == "__main__":
    main()
