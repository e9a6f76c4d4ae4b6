//! A component's initial memory, apart from its code.
//!
//! Two agents in one interpreted language have the same interpreter, and differ only in what its memory holds when it
//! starts. So a build only has to replace that memory, and with it split off, the rest is compiled once.

mod replace;
mod split;
#[cfg(test)]
mod tests;

use wasm_encoder::reencode::{Reencode, RoundtripReencoder};
use wasm_encoder::{ComponentSectionId, MemorySection, MemoryType, RawSection, SectionId};
use wasmparser::{BinaryReader, FromReader, ImportSectionReader, SectionLimited, TypeRef};
use wasmtime::{Result, ensure};

pub(crate) use self::replace::{blank_memory, with_memory, with_memory_of};
pub(crate) use self::split::{IMPORT, Split, split};

const MODULE: u8 = ComponentSectionId::CoreModule as u8;

/// The sections of a module or component, unread.
fn sections(wasm: &[u8]) -> Result<Vec<RawSection<'_>>> {
    let (mut reader, mut sections) = (BinaryReader::new(wasm, 0), Vec::new());
    reader.read_bytes(wasm_encoder::Module::HEADER.len())?;
    while !reader.eof() {
        let (id, length) = (reader.read_u8()?, reader.read_var_u32()?);
        sections.push(RawSection { id, data: reader.read_bytes(length as usize)? });
    }
    Ok(sections)
}

fn entries<'a, T: FromReader<'a>>(section: &RawSection<'a>) -> Result<SectionLimited<'a, T>> {
    Ok(SectionLimited::new(BinaryReader::new(section.data, 0))?)
}

fn imports<'a>(module: &[RawSection<'a>]) -> Result<Vec<wasmparser::Import<'a>>> {
    let section =
        module.iter().find(|section| section.id == SectionId::Import as u8).map(entries).transpose()?;
    Ok(section.into_iter().flat_map(ImportSectionReader::into_imports).collect::<Result<_, _>>()?)
}

/// The size that a component's modules ask of a memory that they import. Unlike the real size, it is in the code.
fn least_pages(component: &[RawSection<'_>]) -> Result<u64> {
    let mut least = 0;
    for module in component.iter().filter(|section| section.id == MODULE) {
        for import in imports(&sections(module.data)?)? {
            if let TypeRef::Memory(memory) = import.ty {
                least = least.max(memory.initial);
            }
        }
    }
    Ok(least)
}

/// The one module of a component that defines a memory.
struct Owner<'a> {
    /// Its place among the component's sections.
    position: usize,
    sections: Vec<RawSection<'a>>,
    memory: MemoryType,
}

impl<'a> Owner<'a> {
    fn among(component: &[RawSection<'a>]) -> Result<Self> {
        let mut owner = None;
        for (position, module) in component.iter().enumerate().filter(|(_, section)| section.id == MODULE) {
            let sections = sections(module.data)?;
            for section in sections.iter().filter(|section| section.id == SectionId::Memory as u8) {
                for memory in entries::<wasmparser::MemoryType>(section)? {
                    ensure!(owner.is_none(), "it has several memories");
                    let memory = RoundtripReencoder.memory_type(memory?)?;
                    owner = Some(Self { position, sections: sections.clone(), memory });
                }
            }
        }
        owner.ok_or_else(|| wasmtime::format_err!("it has no memory"))
    }

    fn section(&self, id: SectionId) -> Option<&RawSection<'a>> {
        self.sections.iter().find(|section| section.id == id as u8)
    }

    /// Code that names a data segment is invalid without these two, so none can miss them unnoticed.
    fn sections_without_data(&self) -> impl Iterator<Item = &RawSection<'a>> {
        let is_data = |id| id == SectionId::Data as u8 || id == SectionId::DataCount as u8;
        self.sections.iter().filter(move |section| !is_data(section.id))
    }
}

fn memory_section(memory: MemoryType) -> MemorySection {
    let mut section = MemorySection::new();
    section.memory(memory);
    section
}
