# Written by `cukiln nix`. The packages are the attributes of default.nix.
{
  description = "CUDA kernels for PyTorch, built by cukiln";

  outputs = { self }:
    let
      inherit (builtins.fromJSON (builtins.readFile ./plan.json)) system;
      packages = import ./default.nix { };
    in
    { packages.${system} = packages // { default = packages.all; }; };
}
