"""`python -m flows.build_all` is `batchmill build`. Deployments and programs import the flow `build_all` from here."""

if __name__ == "__main__":
    import sys

    from flows.cli import main

    # Hide where the main module came from, or Dask's workers would import it again, and Prefect with it.
    sys.modules["__main__"].__spec__ = None
    del sys.modules["__main__"].__file__
    main(["build", *sys.argv[1:]])

from flows.build_flow import build_all

__all__ = ["build_all"]
