//! Prints the median microseconds for a fresh plug-in, compiled once, to echo a prompt.

use std::time::Instant;

use extism::{CompiledPlugin, Error, Manifest, Plugin, PluginBuilder, Wasm};

const BATCH: u32 = 300;
const ROUNDS: usize = 21;

fn main() -> Result<(), Error> {
    let path = std::env::args().nth(1).ok_or_else(|| Error::msg("give the plug-in's path"))?;
    let compiled = CompiledPlugin::new(
        PluginBuilder::new(Manifest::new([Wasm::data(std::fs::read(path)?)])).with_wasi(false),
    )?;
    let mut times = Vec::new();
    for _ in 0..ROUNDS {
        let started = Instant::now();
        for _ in 0..BATCH {
            let mut plugin = Plugin::new_from_compiled(&compiled)?;
            assert_eq!(plugin.call::<&str, &str>("execute", "hello")?, r#""hello""#);
        }
        times.push(started.elapsed() / BATCH);
    }
    times.sort();
    println!("{}", times[ROUNDS / 2].as_secs_f64() * 1e6);
    Ok(())
}
