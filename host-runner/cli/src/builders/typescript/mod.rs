//! TypeScript and JavaScript agents. The steps are scripts in `guest-sdk/typescript/builder`; this decides which
//! of them have to run, and caches what they make.
//!
//! ComponentizeJS makes one component, the template. Every other is that one with another memory.

mod last_bundle;
mod project;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

use anyhow::{Context, Result};
use include_dir::{Dir, include_dir};
use islet_host::Host;
use serde_json::{Value, json};

use self::project::Project;
use super::workshop::{Workshop, key};
use super::{Built, Form, programs};
use crate::embedded;

static KIT: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/embedded/typescript");

const TOOLCHAIN_FILES: [&str; 2] = ["package.json", "package-lock.json"];
const COMPONENT: &str = "component.wasm";
const HOW_TO_INSTALL: &str = "TypeScript and JavaScript agents need Node.js 20 or later, with npm";

pub fn build(workshop: &Workshop<'_>, form: Form) -> Result<Built> {
    let project = Project::find(workshop.source)?;
    let builder = Builder::unpack(workshop)?;
    let (bundle, inputs) = builder.bundle(&project)?;
    let built = match form {
        Form::Dev => Built::runtime(builder.runtime()?, bundle),
        Form::Snapshot => Built::component(builder.snapshot(&bundle)?),
    };
    Ok(Built { inputs, ..built })
}

struct Builder<'a> {
    workshop: &'a Workshop<'a>,
    /// The unpacked kit: the SDK, the builder and the WIT.
    home: PathBuf,
    /// Covers all of the kit but the SDK, which reaches a component only inside a bundle.
    componentizer_key: String,
}

impl<'a> Builder<'a> {
    fn unpack(workshop: &'a Workshop<'a>) -> Result<Self> {
        let name = format!("typescript-kit-{}", kit_key(|_| true));
        let home = workshop.folder(&name, |folder| embedded::unpack(&KIT, folder))?;
        Ok(Self { workshop, home, componentizer_key: kit_key(|path| !path.starts_with("src")) })
    }

    fn toolchain(&self) -> Result<PathBuf> {
        let key = kit_key(|path| TOOLCHAIN_FILES.iter().any(|name| path.ends_with(name)));
        self.workshop.folder(&format!("typescript-toolchain-{key}"), |folder| {
            let _step = self.workshop.first_use("Installing the TypeScript toolchain");
            for name in TOOLCHAIN_FILES {
                fs::copy(self.home.join("builder").join(name), folder.join(name))?;
            }
            // Each platform's binaries are optional packages, which a user's own settings may leave out.
            npm(folder, &["ci", "--include=optional"]).context("cannot install the TypeScript toolchain")
        })
    }

    fn run(&self, script: &str, job: &Value) -> Result<()> {
        let mut node = Command::new("node");
        node.arg(self.home.join("builder").join(script)).arg(job.to_string());
        for warning in String::from_utf8_lossy(&programs::run(&mut node, None, HOW_TO_INSTALL)?).lines() {
            tracing::warn!("{warning}");
        }
        Ok(())
    }

    /// The agent, its packages and the SDK as one script, and the files that shaped it.
    fn bundle(&self, project: &Project) -> Result<(Vec<u8>, Vec<PathBuf>)> {
        let entry = project.root.join(&project.entry);
        let key = key([&self.home, &project.root, &entry].map(|path| path.as_os_str().as_encoded_bytes()));
        let folder = self.workshop.folder(&format!("typescript-bundle-{key}"), |_| Ok(()))?;
        if let Some(last) = last_bundle::read_if_current(&folder) {
            return Ok(last);
        }

        let started = SystemTime::now();
        let scratch = tempfile::tempdir_in(&folder)?;
        let (bundle, inputs) = (scratch.path().join("bundle.js"), scratch.path().join("inputs.json"));
        let job = json!({
            "tools": utf8(&self.toolchain()?)?,
            "root": utf8(&project.root)?,
            "entry": utf8(&project.entry)?,
            "packages": project.missing_packages(self.workshop)?.as_deref().map(utf8).transpose()?,
            "defaults": project.defaults(),
            "bundle": utf8(&bundle)?,
            "inputs": utf8(&inputs)?,
        });
        self.run("bundle.js", &job)?;
        let bundle = fs::read(bundle)?;
        let inputs: Vec<PathBuf> = serde_json::from_slice(&fs::read(inputs)?)?;
        last_bundle::write(&folder, &bundle, &project.root, &inputs, started)?;
        drop(scratch);
        self.workshop.measure(&folder)?;
        Ok((bundle, inputs))
    }

    fn template(&self) -> Result<PathBuf> {
        self.workshop.folder(&format!("typescript-template-{}", self.componentizer_key), |folder| {
            let job = json!({
                "tools": utf8(&self.toolchain()?)?,
                "wit": utf8(&self.home.join("wit"))?,
                "devWit": utf8(&self.home.join("dev-wit"))?,
                "template": utf8(folder)?,
            });
            let _step = self.workshop.first_use("Building the TypeScript runtime");
            self.run("template.js", &job)
        })
    }

    fn runtime(&self) -> Result<PathBuf> {
        self.component(&format!("typescript-runtime-{}", self.componentizer_key), None)
    }

    fn snapshot(&self, bundle: &[u8]) -> Result<PathBuf> {
        let name = format!("typescript-agent-{}", key([self.componentizer_key.as_bytes(), bundle]));
        self.component(&name, Some(bundle))
    }

    fn component(&self, name: &str, bundle: Option<&[u8]>) -> Result<PathBuf> {
        let folder = self.workshop.folder(name, |folder| {
            let (toolchain, template) = (self.toolchain()?, self.template()?);
            let _step = bundle.map(|_| self.workshop.step("Building"));
            let scratch = tempfile::tempdir_in(folder)?;
            let (staged, memory) = (scratch.path().join("bundle.js"), scratch.path().join("memory"));
            fs::write(&staged, bundle.unwrap_or_default())?;
            let job = json!({
                "tools": utf8(&toolchain)?,
                "template": utf8(&template)?,
                "bundle": bundle.and(Some(utf8(&staged)?)),
                "memory": utf8(&memory)?,
            });
            self.run("snapshot.js", &job)?;
            let component = Host::with_memory(&fs::read(template.join(COMPONENT))?, &fs::read(memory)?)?;
            Ok(fs::write(folder.join(COMPONENT), component)?)
        })?;
        Ok(folder.join(COMPONENT))
    }
}

fn kit_key(counts: impl Fn(&Path) -> bool) -> String {
    let files = embedded::files(&KIT);
    key(files.iter().filter(|file| counts(file.path())).map(|file| file.contents()))
}

/// No install script runs: a package that needs one has native code, which an agent cannot load.
fn npm(folder: &Path, args: &[&str]) -> Result<()> {
    let mut npm = Command::new("npm");
    npm.args(args).args(["--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"]);
    programs::run(npm.current_dir(folder), None, HOW_TO_INSTALL).map(drop)
}

/// A path as Node takes it.
fn utf8(path: &Path) -> Result<String> {
    let text = path.to_str().with_context(|| format!("Node cannot open {}: it is not UTF-8", path.display()));
    text.map(str::to_owned)
}
