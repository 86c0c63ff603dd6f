"""Drives our stand-ins for Slurm's commands."""

from harness import wait_until


class Slurm:
    """A shell that has them first on its PATH, so that a real Slurm's are never reached."""

    def __init__(self, shell):
        self.shell = shell
        self.env = {"PATH": f"{shell.run('compat-bin').strip()}:{shell.env['PATH']}"}

    def attempt(self, line, env=None, **options):
        return self.shell.execute("sh", "-c", line, env=self.env | (env or {}), **options)

    def __call__(self, line, **options):
        result = self.attempt(line, **options)
        assert result.returncode == 0, result
        return result.stdout

    def lines(self, line, **options):
        return self(line, **options).splitlines()

    def refused(self, line, exit_code=1, **options):
        result = self.attempt(line, **options)
        assert (result.returncode, result.stdout) == (exit_code, ""), result
        return result.stderr

    def submit(self, words, **options):
        return int(self(f"sbatch --parsable {words}", **options))

    def wait_for(self, line, *lines):
        wait_until(lambda: self.lines(line) == list(lines))

    def occupy(self, words="", command="sleep 1000"):
        job = self.submit(f"{words} --wrap='{command}'")
        self.wait_for(f"squeue -h -j {job} -o %t", "R")
        return job

    def wait_for_file(self, name, text):
        wait_until(lambda: (self.shell.work / name).exists() and self.shell.read(name) == text)
