"""What a node sets in a job so that mpirun needs no SSH, and the launcher that it names."""

import pytest


def test_rsh_runs_a_shell_command_on_a_node_of_the_job(cluster):
    script = """
        echo in | lattice-rsh -x -o Any=thing n2 'cat; uname' -n '; echo $0 >&2; exit 9'; echo $?
        echo in | lattice-rsh n1 -n cat ';' printenv PMI_FD; echo $?
        lattice-rsh n3 true; echo $?
    """
    lines = cluster.output_of(script, "--nodes=2").splitlines()
    lines = [line for line in lines if not line.startswith(("lattice-rsh: ", "Hint: "))]
    assert sorted(lines[:3]) == ["/bin/sh", "in", "n2"]
    assert lines[3:] == ["9", "1", "Error: the job does not have node n3", "255"]


@pytest.mark.parametrize("words", [[], ["n1"], ["-z", "n1", "true"], ["n1", "true"]])
def test_rsh_refuses_bad_words_and_needs_a_job(shell, words):
    result = shell.execute("lattice-rsh", *words)
    assert result.returncode == 255 and "\nHint: " in result.stderr


def test_rsh_gets_all_of_its_nodes_gpus(four):
    command = "lattice-rsh n2 printenv CUDA_VISIBLE_DEVICES"
    words = ["--nodes=2", "--ntasks=8", "--gpus-per-task=1"]
    assert four.output_of(command, *words) == "0,1,2,3\n"


def test_mpirun_is_sent_to_rsh_unless_the_user_chose_otherwise(cluster, programs):
    show = "printenv HYDRA_BOOTSTRAP_EXEC OMPI_MCA_plm_rsh_agent"
    own = {"OMPI_MCA_plm_rsh_agent": "mine"}
    wanted = f"{programs}/lattice-rsh\nmine\n"
    assert cluster.output_of(show, env=own) == wanted
    assert cluster.run("launch", *show.split(), env=own) == wanted


def test_a_slurm_job_and_its_steps_find_our_srun_first(cluster, programs):
    show = "printenv PATH HYDRA_BOOTSTRAP_EXEC || true"
    cluster.write(
        "job.sbatch",
        f"#!/bin/sh\n#SBATCH -N2\n{show}\nsrun -n1 -N1 -wn2 sh -c '{show}'\n",
    )
    job_id = cluster.submit("--wait", "job.sbatch")
    path = f"{programs}/slurm:{cluster.env['PATH']}\n"
    assert cluster.run("logs", job_id) == path * 2
