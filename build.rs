//! Lays out a release build for Linux so that the code which a gateway runs lies together.
//!
//! It runs a quarter of the program. Scattered, that would keep nearly all of its pages in memory.
//! `docs/performance.md` has the figures. A linker that cannot do this builds the same program
//! without it.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

const FUNCTIONS: &str = "layout/functions.txt";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed={FUNCTIONS}");
    let var = |name| env::var(name).unwrap_or_default();
    let is_native_linux = var("CARGO_CFG_TARGET_OS") == "linux" && var("TARGET") == var("HOST");
    if var("PROFILE") != "release" || !is_native_linux {
        return Ok(());
    }
    let out = PathBuf::from(var("OUT_DIR"));
    let script = out.join("layout.ld");
    fs::write(&script, linker_script(&fs::read_to_string(FUNCTIONS)?))?;
    // The second makes the table of relocations, which is read whole at the start, 50 times smaller.
    for argument in [&format!("-T{}", script.display()), "-Wl,-z,pack-relative-relocs"] {
        if works(argument, &out)? {
            println!("cargo::rustc-link-arg-bins={argument}");
        } else {
            println!("cargo::warning=linking without {argument}, which costs some memory");
        }
    }
    Ok(())
}

/// Each comment in `functions` starts a group.
fn linker_script(functions: &str) -> String {
    let mut script = String::from("SECTIONS { .text.used : { *(.text\n");
    for line in functions.lines() {
        script += &if line.starts_with('#') {
            ") *(\n".into()
        } else {
            format!(".text.{line} .text.unlikely.{line}\n")
        };
    }
    script + ") } } INSERT BEFORE .text;\n"
}

/// Whether a small program can be linked with it, and then runs.
fn works(argument: &str, out: &Path) -> io::Result<bool> {
    let (source, program) = (out.join("probe.rs"), out.join("probe"));
    fs::write(&source, r#"fn main() { println!("{:?}", ["relocated"]) }"#)?;
    let mut rustc = Command::new(env::var_os("RUSTC").unwrap_or_else(|| "rustc".into()));
    let flags = env::var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default();
    rustc.args(flags.split('\x1f').filter(|flag| !flag.is_empty()));
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    rustc.arg(format!("-Clink-arg={argument}")).arg(&source).arg("-o").arg(&program);
    let succeeds = |command: &mut Command| command.output().is_ok_and(|run| run.status.success());
    Ok(succeeds(&mut rustc) && succeeds(&mut Command::new(&program)))
}
