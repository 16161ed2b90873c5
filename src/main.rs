//! The `fencekv` command.

fn main() -> std::process::ExitCode {
    fencekv::cli::main()
}
