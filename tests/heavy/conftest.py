import itertools

import pytest

_numbers = itertools.count()


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    from servers import S3

    server = S3(tmp_path_factory.mktemp("s3"))
    with pytest.MonkeyPatch.context() as patch:
        for name, value in server.environment.items():
            patch.setenv(name, value)
        server.start()
        try:
            server.client().mkdir("bucket")
            yield server
        finally:
            server.stop()


@pytest.fixture
def bucket(s3_server, monkeypatch, tmp_path):
    """The URL of an empty folder on the S3 server. Nothing of it is in the cache."""
    monkeypatch.setenv("VOXMILL_CACHE", str(tmp_path / "cache"))
    return f"s3://bucket/test{next(_numbers)}"


@pytest.fixture
def one_torch_thread():
    """PyTorch's threads spin while they wait for each other, which is slow on a busy machine."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
