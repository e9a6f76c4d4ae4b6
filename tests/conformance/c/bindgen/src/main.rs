//! `c-bindgen WIT OUT` does what `wit-bindgen c WIT --out-dir OUT --no-sig-flattening` does.

use std::path::PathBuf;

use anyhow::{Result, bail};
use wit_bindgen_core::Files;
use wit_bindgen_core::wit_parser::Resolve;

fn main() -> Result<()> {
    let arguments: Vec<PathBuf> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    let [wit, out] = arguments.as_slice() else { bail!("usage: c-bindgen WIT OUT") };
    let mut resolve = Resolve::default();
    let (package, _) = resolve.push_path(wit)?;
    let world = resolve.select_world(&[package], None)?;
    let mut files = Files::default();
    let options = wit_bindgen_c::Opts { no_sig_flattening: true, ..Default::default() };
    options.build().generate(&mut resolve, world, &mut files)?;
    files.iter().try_for_each(|(name, contents)| Ok(std::fs::write(out.join(name), contents)?))
}
