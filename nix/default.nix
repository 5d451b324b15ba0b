# Written by `cukiln nix`. There is an attribute for each variant, and `all` and `wheels`:
#
#   nix-build -A all
#   nix-build -A wheels --argstr condaUrl https://mirror.example/conda-forge
{ condaUrl ? null, urls ? { } }:
import ./cukiln.nix { root = ./.; inherit condaUrl urls; }
