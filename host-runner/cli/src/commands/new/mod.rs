//! `islet new`: a project with one agent, one test and its own copy of the SDK.

mod rust;

use std::fs;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use include_dir::{Dir, include_dir};

use crate::builders::Language;
use crate::{embedded, output};

static PYTHON_SDK: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/embedded/python/src/islet");
static TYPESCRIPT_SDK: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/embedded/typescript/src");

const VENDORED_SDK: &str = "islet-sdk";
/// Recordings hold prompts and replies, so only those that were put in `recordings/` are kept. `.env` holds keys.
const IGNORED: &str = ".env\n*.wasm\n*.jsonl\n!recordings/**/*.jsonl\n";
const MAX_ID_LENGTH: usize = 64;

#[derive(clap::Args)]
pub struct Args {
    /// The project's folder, whose name becomes the agent's id
    dir: PathBuf,
    /// The agent's language
    #[arg(long, value_enum)]
    lang: Language,
}

/// Contents by their path from the project's folder.
type Files = Vec<(PathBuf, Vec<u8>)>;

/// What differs between languages.
struct Template {
    entry: &'static str,
    test_command: &'static str,
    ignored: &'static str,
    /// Paths and texts, in which `__ID__` and its like are filled in.
    texts: Vec<(&'static str, String)>,
    /// Where the SDK goes, from the project's folder.
    sdk_folder: String,
    sdk: Files,
}

macro_rules! texts {
    ($folder:literal: $($name:literal),*) => {
        vec![$(($name, include_str!(concat!("../../../templates/", $folder, $name)).to_owned())),*]
    };
}

fn python() -> Template {
    Template {
        entry: "agent.py",
        test_command: "python3 -m unittest",
        ignored: "__pycache__/\n.venv/\n",
        texts: texts!("python/": "agent.py", "test_agent.py", "requirements.txt"),
        // Beside the agent, where Python and every editor find it with no settings.
        sdk_folder: "islet".to_owned(),
        sdk: files_of(&PYTHON_SDK),
    }
}

fn typescript() -> Template {
    let mut sdk = files_of(&TYPESCRIPT_SDK);
    // It runs only inside a component, where the builder supplies it.
    sdk.retain(|(path, _)| !path.starts_with("runtime"));
    Template {
        entry: "agent.ts",
        test_command: "npm install && npm test",
        ignored: "node_modules/\n",
        texts: texts!("typescript/": "agent.ts", "agent.test.ts", "package.json", "tsconfig.json"),
        sdk_folder: VENDORED_SDK.to_owned(),
        sdk,
    }
}

fn files_of(folder: &'static Dir<'_>) -> Files {
    embedded::files(folder).iter().map(|file| (file.path().into(), file.contents().into())).collect()
}

impl Template {
    fn files(&self, id: &str) -> Files {
        let blanks = [
            ("__ID__", id),
            ("__ENTRY__", self.entry),
            ("__TEST__", self.test_command),
            ("__SDK__", &self.sdk_folder),
        ];
        let fill =
            |text: &str| blanks.iter().fold(text.to_owned(), |text, (blank, to)| text.replace(blank, to));
        let mut shared = texts!("": "README.md", "islet.toml", "recordings/README.md");
        shared.push((".gitignore", [IGNORED, self.ignored].concat()));
        let own = self.texts.iter().chain(&shared).map(|(path, text)| (path.into(), fill(text).into_bytes()));

        let licences = [
            ("LICENSE-APACHE".into(), include_bytes!("../../../LICENSE-APACHE").into()),
            ("LICENSE-MIT".into(), include_bytes!("../../../LICENSE-MIT").into()),
        ];
        let licences = licences.into_iter().filter(|_| !self.sdk.is_empty());
        let sdk = self.sdk.iter().cloned().chain(licences);
        own.chain(sdk.map(|(path, contents)| (Path::new(&self.sdk_folder).join(path), contents))).collect()
    }
}

pub fn main(Args { dir, lang }: Args) -> Result<ExitCode> {
    fs::create_dir_all(&dir).with_context(|| format!("cannot make the folder {}", dir.display()))?;
    let folder = dir.canonicalize()?;
    let id = id_from(&folder.file_name().unwrap_or_default().to_string_lossy());
    let template = match lang {
        Language::Rust => rust::template(&folder, &id)?,
        Language::Python => python(),
        Language::Typescript => typescript(),
    };
    write_new(&dir, template.files(&id))?;

    let mut steps = format!("Made the agent {id} in {}. Next:\n\n", dir.join(template.entry).display());
    if std::env::current_dir().ok() != Some(folder) {
        let name = dir.to_string_lossy();
        let name = if name.starts_with('-') { format!("./{name}").into() } else { name };
        steps += &format!("  cd {}\n", shlex::try_quote(&name)?);
    }
    let width = template.test_command.len().max("islet run . Ada".len());
    for (command, purpose) in [
        ("islet run . Ada", "run it"),
        (template.test_command, "test it"),
        ("islet dev . Ada", "run it again on each save"),
    ] {
        steps += &format!("  {command:width$}  # {purpose}\n");
    }
    output::print(&steps)?;
    Ok(ExitCode::SUCCESS)
}

/// A name that Islet, Cargo and npm all take.
fn id_from(name: &str) -> String {
    let words: Vec<_> =
        name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let mut id = words.join("-").to_ascii_lowercase();
    if !id.starts_with(|c: char| c.is_ascii_lowercase()) || id.starts_with("islet-sdk") {
        id.insert_str(0, "agent-");
    }
    id.truncate(MAX_ID_LENGTH);
    id.trim_end_matches('-').to_owned()
}

/// Writes nothing if a file is in the way. A fresh repository's README and ignore file are kept as they are.
fn write_new(dir: &Path, mut files: Files) -> Result<()> {
    let is_free = |path: &Path| {
        dir.join(path).symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound)
    };
    files.retain(|(path, _)| {
        is_free(path) || !(path.ends_with("README.md") || path == Path::new(".gitignore"))
    });
    if let Some((path, _)) = files.iter().find(|(path, _)| !is_free(path)) {
        bail!("{} is in the way, and nothing was written; choose another folder", dir.join(path).display());
    }
    for (path, contents) in files {
        let path = dir.join(path);
        fs::create_dir_all(path.parent().unwrap_or(dir))
            .and_then(|()| fs::File::create_new(&path)?.write_all(&contents))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::id_from;

    #[test]
    fn an_id_keeps_the_words_of_the_name() {
        assert_eq!(id_from("My First_Agent (v2)"), "my-first-agent-v2");
        assert_eq!(id_from("2048"), "agent-2048");
        assert_eq!(id_from("島"), "agent");
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Config::default() })]

        #[test]
        fn any_name_gives_a_valid_id(name in "[ -~é島]{0,150}") {
            let id = id_from(&name);
            prop_assert!(id.len() <= 64 && id.starts_with(|c: char| c.is_ascii_lowercase()) && !id.ends_with('-'));
            prop_assert!(id.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-')));
        }
    }
}
