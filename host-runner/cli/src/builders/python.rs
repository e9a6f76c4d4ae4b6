//! Python agents. The steps are written in Python, in `guest-sdk/python/builder`; this decides which of them
//! have to run, and caches what they make.

use std::env;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use include_dir::{Dir, include_dir};

use super::{Built, Form, cache, programs};
use crate::embedded;

static KIT: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/embedded/python");

/// The files that decide what the toolchain and compiled dependencies hold. Other changes to the kit keep them.
const TOOLCHAIN_SOURCES: [&str; 3] = ["componentize.py", "precompile.py", "wheels.py"];
const COMPONENT: &str = "component.wasm";

pub fn build(source: &Path, form: Form) -> Result<Built> {
    let builder = Builder::unpack()?;
    let printed = String::from_utf8(builder.run("read", &[source])?)?;
    let (program, requirements) = printed.split_once('\n').context("the Python builder printed nothing")?;

    let toolchain = builder.toolchain()?;
    let mut bundle = format!("{program}\n").into_bytes();
    if requirements.trim() != "null" {
        bundle.extend(builder.dependencies(&toolchain, requirements)?);
    }
    let (component, source) = match form {
        Form::Dev => (builder.runtime(&toolchain)?, Some(bundle)),
        Form::Snapshot => (builder.snapshot(&toolchain, &bundle, source)?, None),
    };
    Ok(Built { component, source, inputs: Vec::new() })
}

struct Builder {
    /// The unpacked kit: the SDK, its runtime, the builder and the WIT.
    home: PathBuf,
    kit_key: String,
    toolchain_key: String,
}

impl Builder {
    fn unpack() -> Result<Self> {
        let files = embedded::files(&KIT);
        let kit_key = cache::key(files.iter().map(|file| file.contents()));
        let decisive =
            files.iter().filter(|file| TOOLCHAIN_SOURCES.iter().any(|name| file.path().ends_with(name)));
        let toolchain_key = cache::key(decisive.map(|file| file.contents()));
        let home = cache::entry(&format!("python-kit-{kit_key}"), |folder| embedded::unpack(&KIT, folder))?;
        Ok(Self { home, kit_key, toolchain_key })
    }

    fn run(&self, step: &str, paths: &[&Path]) -> Result<Vec<u8>> {
        let python = env::var_os("ISLET_PYTHON").filter(|name| !name.is_empty());
        let mut command = Command::new(python.unwrap_or_else(|| "python3".into()));
        // Isolated, so that nothing in the author's folder or site-packages can stand in for a module of ours.
        command.args(["-I", "-S"]).arg(self.home.join("builder")).arg(step).args(paths);
        programs::run(&mut command, "install Python 3.11 or later, or set ISLET_PYTHON to it")
    }

    fn toolchain(&self) -> Result<PathBuf> {
        cache::entry(&format!("python-toolchain-{}", self.toolchain_key), |folder| {
            let _step = programs::step("Installing the Python toolchain (first use only)");
            self.run("toolchain", &[folder]).map(drop)
        })
    }

    fn dependencies(&self, toolchain: &Path, requirements: &str) -> Result<Vec<u8>> {
        let name = format!("python-dependencies-{}", cache::key([&self.toolchain_key, requirements]));
        let folder = cache::entry(&name, |folder| {
            let _step = programs::step("Installing the agent's dependencies");
            // Not kept, since an index's URL may hold a password.
            let listed = tempfile::NamedTempFile::new_in(folder)?;
            fs::write(&listed, requirements)?;
            self.run("dependencies", &[folder, toolchain, listed.path()]).map(drop)
        })?;
        let archive = folder.join("dependencies.zip");
        fs::read(&archive).with_context(|| format!("cannot read {}", archive.display()))
    }

    fn runtime(&self, toolchain: &Path) -> Result<PathBuf> {
        let folder = cache::entry(&format!("python-runtime-{}", self.kit_key), |folder| {
            let _step = programs::step("Building the Python runtime (first use only)");
            self.run("runtime", &[folder, toolchain, &self.home.join("wit"), &self.home.join("dev-wit")])
                .map(drop)
        })?;
        Ok(folder.join(COMPONENT))
    }

    fn snapshot(&self, toolchain: &Path, bundle: &[u8], source: &Path) -> Result<PathBuf> {
        let name = format!("python-agent-{}", cache::key([self.kit_key.as_bytes(), bundle]));
        let folder = cache::entry(&name, |folder| {
            let _step = programs::step(&format!("Building {}", source.display()));
            let staged = tempfile::NamedTempFile::new_in(folder)?;
            fs::write(&staged, bundle)?;
            self.run("snapshot", &[folder, toolchain, &self.home.join("wit"), staged.path()]).map(drop)
        })?;
        Ok(folder.join(COMPONENT))
    }
}
