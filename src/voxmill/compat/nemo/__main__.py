from voxmill._base.process import as_process
from voxmill.compat.nemo._script import run

if __name__ == "__main__":
    as_process(run)
