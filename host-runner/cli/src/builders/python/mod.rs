//! Python agents. Most steps are written in Python, in `guest-sdk/python/builder`; this decides which of them
//! have to run, and caches what they make.
//!
//! componentize-py makes an interpreter that has only just started. The host loads the SDK into that, which gives the
//! runtime, and an agent into the runtime, which gives the agent's component.

mod preamble;

use std::collections::BTreeMap;
use std::env;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use include_dir::{Dir, include_dir};

use super::workshop::{Step, Workshop, key};
use super::{Built, Form, programs};
use crate::embedded;

static KIT: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/embedded/python");

/// The folders of the kit whose packages the host loads into the interpreter.
const SDK: [&str; 2] = ["src", "runtime"];
const BOOT: &str = "runtime/islet_boot";
const COMPONENT: &str = "component.wasm";

pub fn build(workshop: &Workshop<'_>, form: Form) -> Result<Built> {
    let builder = Builder::unpack(workshop)?;
    let printed = String::from_utf8(builder.run("read", &[workshop.source], None)?)?;
    let (program, requirements) = printed.split_once('\n').context("the Python builder printed nothing")?;

    let mut bundle = format!("{program}\n").into_bytes();
    if requirements.trim() != "null" {
        bundle.extend(builder.dependencies(requirements)?);
    }
    Ok(match form {
        Form::Dev => Built::runtime(builder.runtime()?, bundle),
        Form::Snapshot => Built::component(builder.snapshot(&bundle)?),
    })
}

fn is_sdk(path: &Path) -> bool {
    SDK.iter().any(|folder| path.starts_with(folder)) && !path.starts_with(BOOT)
}

struct Builder<'a> {
    workshop: &'a Workshop<'a>,
    /// The unpacked kit: the SDK, its runtime, the builder and the WIT.
    home: PathBuf,
    kit_key: String,
    /// Covers all of the kit but the SDK, which componentize-py never sees.
    toolchain_key: String,
}

impl<'a> Builder<'a> {
    fn unpack(workshop: &'a Workshop<'a>) -> Result<Self> {
        let files = embedded::files(&KIT);
        let (sdk, tools): (Vec<&&include_dir::File<'_>>, Vec<_>) =
            files.iter().partition(|file| is_sdk(file.path()));
        let toolchain_key =
            key(tools.iter().map(|file| file.contents()).chain([preamble::library(&[]).as_slice()]));
        let kit_key = key(sdk.iter().map(|file| file.contents()).chain([toolchain_key.as_bytes()]));
        let home =
            workshop.folder(&format!("python-kit-{kit_key}"), |folder| embedded::unpack(&KIT, folder))?;
        Ok(Self { workshop, home, kit_key, toolchain_key })
    }

    fn run(&self, name: &str, paths: &[&Path], step: Option<&Step>) -> Result<Vec<u8>> {
        let python = env::var_os("ISLET_PYTHON").filter(|name| !name.is_empty());
        let mut command = Command::new(python.unwrap_or_else(|| "python3".into()));
        // Isolated, so that nothing in the author's folder or site-packages can stand in for a module of ours.
        command.args(["-I", "-S"]).arg(self.home.join("builder")).arg(name).args(paths);
        programs::run(&mut command, step, "install Python 3.11 or later, or set ISLET_PYTHON to it")
    }

    /// Holds componentize-py, the compiled standard library, and the interpreter as `component.wasm`.
    fn toolchain(&self) -> Result<PathBuf> {
        self.workshop.folder(&format!("python-toolchain-{}", self.toolchain_key), |folder| {
            let step = self.workshop.first_use("Installing the Python toolchain");
            self.run("toolchain", &[folder], Some(&step))?;
            fs::write(
                folder.join("preamble.abi3.so"),
                preamble::library(&fs::read(folder.join("first.pyc"))?),
            )?;
            self.run(
                "interpreter",
                &[folder, &self.home.join("wit"), &self.home.join("dev-wit")],
                Some(&step),
            )
            .map(drop)
        })
    }

    fn dependencies(&self, requirements: &str) -> Result<Vec<u8>> {
        let name = format!("python-dependencies-{}", key([&self.toolchain_key, requirements]));
        let folder = self.workshop.folder(&name, |folder| {
            let toolchain = self.toolchain()?;
            let step = self.workshop.step("Installing the dependencies of");
            // Not kept, since an index's URL may hold a password.
            let listed = tempfile::NamedTempFile::new_in(folder)?;
            fs::write(&listed, requirements)?;
            self.run("dependencies", &[folder, &toolchain, listed.path()], Some(&step)).map(drop)
        })?;
        let archive = folder.join("dependencies.zip");
        fs::read(&archive).with_context(|| format!("cannot read {}", archive.display()))
    }

    fn runtime(&self) -> Result<PathBuf> {
        let folder = self.workshop.folder(&format!("python-runtime-{}", self.kit_key), |folder| {
            let interpreter = self.toolchain()?.join(COMPONENT);
            let _step = self.workshop.first_use("Building the Python runtime");
            self.workshop.snapshot(&interpreter, &sdk_sources()?, &folder.join(COMPONENT))
        })?;
        Ok(folder.join(COMPONENT))
    }

    fn snapshot(&self, bundle: &[u8]) -> Result<PathBuf> {
        let name = format!("python-agent-{}", key([self.kit_key.as_bytes(), bundle]));
        let folder = self.workshop.folder(&name, |folder| {
            let runtime = self.runtime()?;
            let _step = self.workshop.step("Building");
            self.workshop.snapshot(&runtime, bundle, &folder.join(COMPONENT))
        })?;
        Ok(folder.join(COMPONENT))
    }
}

/// A JSON object with the text of each of the SDK's modules, by its path from its package.
fn sdk_sources() -> Result<Vec<u8>> {
    let modules = embedded::files(&KIT).into_iter().filter(|file| {
        is_sdk(file.path()) && file.path().extension().is_some_and(|extension| extension == "py")
    });
    let sources: BTreeMap<PathBuf, _> =
        modules.map(|file| (file.path().iter().skip(1).collect(), file.contents_utf8())).collect();
    Ok(serde_json::to_vec(&sources)?)
}
