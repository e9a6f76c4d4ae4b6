//! Gives a component another initial memory.

use wasm_encoder::{ConstExpr, DataSection, Encode, MemoryType, ModuleSection, SectionId};
use wasmtime::Result;

use super::{MODULE, Owner, least_pages, memory_section, sections};

/// Every engine takes this many.
const MAX_SEGMENTS: usize = 10_000;
const ACTIVE_IN_MEMORY_0: u8 = 0;
const PAGE: usize = 64 << 10;

/// The parts of `memory` that are not zero.
fn segments(memory: &[u8]) -> DataSection {
    let block = memory.len().div_ceil(2 * MAX_SEGMENTS).next_power_of_two().max(256);
    let zeros = vec![0; block];
    let is_zero: Vec<_> = memory.chunks(block).map(|chunk| zeros.starts_with(chunk)).collect();
    let (mut section, mut offset) = (DataSection::new(), 0);
    for run in is_zero.chunk_by(PartialEq::eq) {
        let end = memory.len().min(offset + run.len() * block);
        if let (Some(false), Some(bytes)) = (run.first(), memory.get(offset..end)) {
            // `DataSection::active` would take these one by one.
            let mut segment = vec![ACTIVE_IN_MEMORY_0];
            ConstExpr::i32_const(offset as i32).encode(&mut segment);
            bytes.encode(&mut segment);
            section.raw(&segment);
        }
        offset = end;
    }
    section
}

/// Wizer gives each module a data section. Left there, the code would no longer be equal to what it was.
fn without_empty_data(wasm: &[u8]) -> Result<wasm_encoder::Module> {
    let mut module = wasm_encoder::Module::new();
    for section in sections(wasm)?.iter().filter(|it| it.id != SectionId::Data as u8 || it.data != [0]) {
        module.section(section);
    }
    Ok(module)
}

/// The component, starting with `memory` in place of its own.
pub(crate) fn with_memory(wasm: &[u8], memory: &[u8]) -> Result<Vec<u8>> {
    replace_memory(wasm, memory.len().div_ceil(PAGE) as u64, &segments(memory))
}

/// The component, starting with the memory of `other`.
pub(crate) fn with_memory_of(wasm: &[u8], other: &[u8]) -> Result<Vec<u8>> {
    let owner = Owner::among(&sections(other)?)?;
    let data = owner.section(SectionId::Data).ok_or_else(|| wasmtime::format_err!("it has no data"))?;
    replace_memory(wasm, owner.memory.minimum, data)
}

/// The smallest memory with which the component is valid, all zeros.
pub(crate) fn blank_memory(wasm: &[u8]) -> Result<Vec<u8>> {
    Ok(vec![0; usize::try_from(least_pages(&sections(wasm)?)?)?.saturating_mul(PAGE)])
}

fn replace_memory(wasm: &[u8], minimum: u64, data: &impl wasm_encoder::Section) -> Result<Vec<u8>> {
    let all = sections(wasm)?;
    let owner = Owner::among(&all)?;
    let mut module = wasm_encoder::Module::new();
    for section in owner.sections_without_data().filter(|section| section.id != SectionId::Custom as u8) {
        if section.id == SectionId::Memory as u8 {
            module.section(&memory_section(MemoryType { minimum, ..owner.memory }));
        } else {
            module.section(section);
        }
    }
    module.section(data);
    // The section of names must follow the data.
    for section in owner.sections.iter().filter(|section| section.id == SectionId::Custom as u8) {
        module.section(section);
    }
    let mut component = wasm_encoder::Component::new();
    for (position, section) in all.iter().enumerate() {
        match section.id {
            _ if position == owner.position => component.section(&ModuleSection(&module)),
            MODULE => component.section(&ModuleSection(&without_empty_data(section.data)?)),
            _ => component.section(section),
        };
    }
    Ok(component.finish())
}
