# cukiln itself, for nixpkgs: `pkgs.callPackage ./nix/package.nix { }`.
{ lib, rustPlatform, cmake }:
let
  inherit (lib.importTOML ../Cargo.toml) package;
in
rustPlatform.buildRustPackage {
  pname = package.name;
  inherit (package) version;
  src = lib.cleanSourceWith { src = lib.cleanSource ../.; filter = path: _: baseNameOf path != "target"; };
  cargoLock.lockFile = ../Cargo.lock;

  # The TLS library may call on CMake, which must not take over the configure phase.
  nativeBuildInputs = [ cmake ];
  dontUseCmakeConfigure = true;

  # The other tests download toolchains.
  cargoTestFlags = [ "--lib" ];

  meta = {
    inherit (package) description;
    license = lib.licenses.asl20;
    mainProgram = "cukiln";
    platforms = lib.platforms.linux;
  };
}
