"""Link an empty environment, install sentence-transformers, and check that it embeds sentences as on PyTorch.

Run it with the tests' Python, whose PyTorch gives the answers and whose libraries give the versions to install.
"""

import json
import os
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from check_install import CHECKOUT, build_wheel, copy_of_tree, require, run

EMBED = """
import json, sys
sys.modules["torchvision"] = None  # transformers would import it, and the tests' copy may not suit their PyTorch
from sentence_transformers import SentenceTransformer

model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
sentences = ["A cat sleeps on the sofa.", "Interest rates rose again.", "Knead the dough, and let it rise overnight."]
print(json.dumps(model.encode(sentences).tolist()), flush=True)
"""
# Without these, an environment sees only what was installed into it.
VARIABLES = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "EVENFLOW"))}


def libraries():
    return [f"{name}=={version(name)}" for name in ("sentence-transformers", "transformers")]


def install(environment, *arguments):
    if not environment.exists():
        run(sys.executable, "-m", "venv", environment)
    run(environment / "bin/pip", "install", *arguments, env=VARIABLES)


def install_linked(environment, *pip_options):
    """Install the working tree, link it, and then install the libraries."""
    with tempfile.TemporaryDirectory() as folder:
        wheel = build_wheel(copy_of_tree(Path(folder)))
        if environment.exists():  # pip would keep an evenflow of the same version
            install(environment, "--force-reinstall", "--no-deps", wheel)
        install(environment, *pip_options, wheel)
    run(environment / "bin/evenflow", "link", env=VARIABLES)
    install(environment, *pip_options, *libraries())
    require(not any(environment.glob("lib/*/site-packages/torch/")), "pip installed PyTorch")
    run(environment / "bin/pip", "check", env=VARIABLES)


def require_agreement(ours, theirs):
    """Compare two outputs of `EMBED`, and return the largest difference."""
    rows = zip(json.loads(ours), json.loads(theirs), strict=True)
    differences = [abs(a - b) for row in rows for a, b in zip(*row, strict=True)]
    require(all(each < 1e-5 for each in differences), f"the embeddings differ from PyTorch's by {max(differences)}")
    return max(differences)


def main():
    with tempfile.TemporaryDirectory() as folder:
        install_linked(Path(folder, "linked"), "--no-compile")

        def output_of(*arguments, python=f"{folder}/linked/bin/python", typed=""):
            return subprocess.check_output([python, *arguments], input=typed, cwd=folder, env=VARIABLES, text=True)

        difference = require_agreement(output_of("-c", EMBED), output_of("-c", EMBED, python=sys.executable))
        ranking = output_of(CHECKOUT / "examples/semantic_search.py", "How do I bake bread?")
        require("dough" in ranking.splitlines()[0], f"the search is wrong:\n{ranking}")
        reply = output_of(CHECKOUT / "examples/chat.py", typed="What is the capital of France?\n")
        require("Paris" in reply, f"the chat is wrong:\n{reply}")
    print(f"With no PyTorch installed, embeddings are within {difference:.0e} of PyTorch's, and the examples run")


if __name__ == "__main__":
    main()
