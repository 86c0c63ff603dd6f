"""uenvs, caches, hardware and checkpoints from Python, with a real registry."""

import asyncio
import os
from pathlib import Path

import pytest
from harness import needs_root, until_exists, wait_until
from lattice_sdk import AllocationSpec, Executor, LatticeInvalidError, LocalCluster, types
from registry import Registry, entry, layer, squashfs

UENV = "prgenv-gnu/24.11:v1"
WORKFLOW = f"""
allocations:
  - {{name: first, entrypoint: "test ! -e /user-environment/mark"}}
  - name: second
    entrypoint: cat /user-environment/mark
    uenv: "{UENV}"
    depends_on:
      - first: success
"""
SAVES = """
trap 'touch "$LATTICE_CHECKPOINT_DIR/a" "$LATTICE_CHECKPOINT_DONE"' USR1
touch ready
"""


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with Registry(tmp_path_factory.mktemp("registry")) as started:
        started.push_uenv(UENV, squashfs(started.directory / "made", {"mark": "inside\n"}))
        yield started


def settings_for(registry):
    return registry.settings() | {"cache.min_free_space": 0}


@pytest.fixture(scope="module")
def site(registry):
    with LocalCluster(gpus=2, gpu_type="GH200", settings=settings_for(registry)) as cluster:
        yield cluster


@pytest.fixture(autouse=True)
def own_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@needs_root
def test_jobs_workflows_and_calls_run_in_a_uenv(site):
    Path("workflow.yaml").write_text(WORKFLOW)

    async def main():
        async with site.async_client() as client:
            spec = AllocationSpec(
                entrypoint="cat /user-environment/mark",
                nodes=2,
                uenv=UENV,
                constraints={"gpu_type": "GH200"},
            )
            job = await client.submit(spec)
            assert [line.message async for line in client.stream_logs(job.id)] == ["inside"]
            dag = await client.wait_dag(await client.submit_dag("workflow.yaml"))
            assert dag.state == "Completed"

    asyncio.run(main())
    with Executor(site, uenv=UENV, scratch="8M") as executor:
        assert executor.submit(Path("/user-environment/mark").read_text).result() == "inside\n"
        room = executor.submit(lambda: os.statvfs(os.environ["LATTICE_SCRATCH_DIR"])).result()
        assert room.f_blocks * room.f_frsize <= 8 << 20
        with pytest.raises(LatticeInvalidError, match="scratch space"):
            executor.options(tmp="2T").submit(print)


def test_a_job_is_checkpointed_on_request(site):
    async def main():
        async with site.async_client() as client:
            job = await client.submit(entrypoint=SAVES + until_exists("end"), checkpoint="manual")
            wait_until(Path("ready").exists)
            assert Path((await client.checkpoint(job.id)).path, "a").exists()
            await client.cancel(job.id)

    asyncio.run(main())


def test_caches_uenvs_and_hardware_are_typed(site):
    client = site.client()
    results = list(client.warm_cache(UENV, nodes=["n1", "n2"], sticky=True))
    assert {each.node for each in results if each.outcome in ("pulled", "cached")} == {"n1", "n2"}
    (cache,) = client.list_caches(nodes="n1")
    assert [(each.kind, each.names) for each in cache.images] == [(types.ImageKind.UENV, [UENV])]
    assert [(each.name, each.nodes) for each in client.list_uenvs().uenvs] == [(UENV, "n[1-2]")]
    assert [each.outcome for each in client.evict_from_cache(UENV, nodes="n2")] == ["evicted"]
    assert client.get_node("n1").attributes.hardware.memory[0].kind is types.MemoryKind.DRAM


def test_without_an_optional_library_only_what_needs_it_fails(registry, new_cluster, tmp_path):
    """The loader refuses an empty file as it does a missing one."""
    for name in ("libhwloc.so.15", "libarchive.so.13", "libzstd.so.1", "libexpat.so.1"):
        (tmp_path / name).touch()
    new_cluster.env["LD_LIBRARY_PATH"] = str(tmp_path)
    registry.push_image("app:v1", [layer(entry("file"))])
    cluster = new_cluster.up("--nodes", 1, settings=settings_for(registry))
    assert cluster.output_of("echo hello") == "hello\n"
    assert "libhwloc" in cluster.refused("hardware")
    assert "libexpat" in cluster.refused("hardware", "--xml", cluster.write("a.xml", "<topology/>"))
    (tmp_path / "libzstd.so.1").unlink()  # libcurl may need it.
    warm = ("cache", "warm", f"{registry.host}/app:v1", "--nodes=n1")
    assert "libarchive" in cluster.attempt(*warm).stdout
