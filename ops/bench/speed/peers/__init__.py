"""The same job on other engines. They run in an environment of their own: see requirements.txt."""
