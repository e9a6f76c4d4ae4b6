//! A component's initial memory, apart from its code.
//!
//! Two agents in one interpreted language have the same interpreter, and differ only in what its memory holds when it
//! starts. With that memory moved into a module that the component imports, the rest is equal, and is compiled once.

use wasm_encoder::reencode::{Reencode, ReencodeComponent, RoundtripReencoder};
use wasm_encoder::{
    ComponentImportSection, ComponentSectionId, ComponentTypeRef, ConstExpr, CoreTypeSection, DataSection,
    Encode, EntityType, ExportKind, ExportSection, ImportSection, InstanceSection, MemorySection, MemoryType,
    ModuleArg, ModuleSection, ModuleType, RawSection, SectionId,
};
use wasmparser::{BinaryReader, FromReader, ImportSectionReader, Instance, SectionLimited, TypeRef};
use wasmtime::{Result, bail, ensure};

/// The name under which the code imports its memory's module.
pub(super) const IMPORT: &str = "islet-memory";
const MEMORY: &str = "memory";

/// With less data than this a component holds no interpreter, so nothing else has its code.
const WORTH_SPLITTING: usize = 1 << 20;
/// Every engine takes this many.
const MAX_SEGMENTS: usize = 10_000;
const ACTIVE_IN_MEMORY_0: u8 = 0;
const PAGE: usize = 64 << 10;

const MODULE: u8 = ComponentSectionId::CoreModule as u8;

/// A component in two parts.
pub(super) struct Split {
    /// The component, less its memory.
    pub code: Vec<u8>,
    /// A core module that holds nothing but that memory.
    pub memory: Vec<u8>,
}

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

    /// The module, importing its memory as `imported`. That is still memory 0, so its code does not change.
    fn importing(&self, imported: MemoryType) -> Result<wasm_encoder::Module> {
        let mut imports = ImportSection::new();
        for import in self::imports(&self.sections)? {
            ensure!(!matches!(import.ty, TypeRef::Memory(_)), "it has several memories");
            imports.import(import.module, import.name, RoundtripReencoder.entity_type(import.ty)?);
        }
        imports.import(IMPORT, MEMORY, imported);
        let (mut module, mut imports) = (wasm_encoder::Module::new(), Some(imports));
        for section in self.sections_without_data() {
            if section.id >= SectionId::Import as u8
                && let Some(imports) = imports.take()
            {
                module.section(&imports);
            }
            if section.id != SectionId::Import as u8 && section.id != SectionId::Memory as u8 {
                module.section(section);
            }
        }
        Ok(module)
    }
}

/// The memory's module and its instance come first, which moves every other up by one.
struct Renumbered;

impl Reencode for Renumbered {
    type Error = std::convert::Infallible;
}

impl ReencodeComponent for Renumbered {
    fn module_index(&mut self, index: u32) -> u32 {
        index.saturating_add(1)
    }

    fn instance_index(&mut self, index: u32) -> u32 {
        index.saturating_add(1)
    }
}

fn memory_section(memory: MemoryType) -> MemorySection {
    let mut section = MemorySection::new();
    section.memory(memory);
    section
}

/// The start of a component that imports a module with `memory`, and instantiates it.
fn importing(memory: MemoryType) -> wasm_encoder::Component {
    let (mut kind, mut types) = (ModuleType::new(), CoreTypeSection::new());
    types.ty().module(kind.export(MEMORY, EntityType::Memory(memory)));
    let mut component = wasm_encoder::Component::new();
    component
        .section(&types)
        .section(ComponentImportSection::new().import(IMPORT, ComponentTypeRef::Module(0)))
        .section(InstanceSection::new().instantiate(0, Vec::<(&str, ModuleArg)>::new()));
    component
}

/// Moves the memory out. It fails for a component that would gain nothing, or could behave otherwise, and that is
/// then compiled whole. So is one whose parts do not validate.
pub(super) fn split(wasm: &[u8]) -> Result<Split> {
    let all = sections(wasm)?;
    let owner = Owner::among(&all)?;
    let Some(data) = owner.section(SectionId::Data).filter(|data| data.data.len() >= WORTH_SPLITTING) else {
        bail!("it has little data");
    };
    let owner_index = all.iter().take(owner.position).filter(|section| section.id == MODULE).count();
    let any_size = MemoryType { minimum: least_pages(&all)?, ..owner.memory };

    let (mut code, mut owner_instances) = (importing(any_size), 0);
    for (position, section) in all.iter().enumerate() {
        match section.id {
            _ if position == owner.position => _ = code.section(&ModuleSection(&owner.importing(any_size)?)),
            id if id == ComponentSectionId::CoreInstance as u8 => {
                let mut instances = InstanceSection::new();
                for instance in entries(section)? {
                    match instance? {
                        Instance::Instantiate { module_index, args }
                            if module_index as usize == owner_index =>
                        {
                            owner_instances += 1;
                            let given =
                                args.iter().map(|arg| (arg.name, Renumbered.instance_index(arg.index)));
                            let all =
                                given.chain([(IMPORT, 0)]).map(|(name, at)| (name, ModuleArg::Instance(at)));
                            instances
                                .instantiate(Renumbered.module_index(module_index), all.collect::<Vec<_>>());
                        }
                        other => Renumbered.parse_instance(&mut instances, other)?,
                    }
                }
                code.section(&instances);
            }
            id if id == ComponentSectionId::Alias as u8 => {
                let mut aliases = wasm_encoder::ComponentAliasSection::new();
                for alias in entries(section)? {
                    let alias = Renumbered.component_alias(alias?)?;
                    ensure!(!is_of_a_module(&alias), "it passes modules around");
                    aliases.alias(alias);
                }
                code.section(&aliases);
            }
            id if id == ComponentSectionId::CoreCustom as u8 => {}
            _ => {
                ensure!(!mentions_a_module(section)?, "it passes modules around");
                code.section(section);
            }
        }
    }
    ensure!(owner_instances == 1, "each instance of its module needs a memory of its own");

    let mut memory = wasm_encoder::Module::new();
    memory
        .section(&memory_section(owner.memory))
        .section(ExportSection::new().export(MEMORY, ExportKind::Memory, 0))
        .section(data);
    Ok(Split { code: code.finish(), memory: memory.finish() })
}

fn is_of_a_module(alias: &wasm_encoder::Alias<'_>) -> bool {
    use wasm_encoder::{Alias, ComponentExportKind, ComponentOuterAliasKind};
    matches!(
        alias,
        Alias::InstanceExport { kind: ComponentExportKind::Module, .. }
            | Alias::Outer {
                kind: ComponentOuterAliasKind::CoreModule | ComponentOuterAliasKind::CoreType,
                ..
            }
    )
}

/// Whether a section may add to the numbering of modules, or rely on it.
fn mentions_a_module(section: &RawSection<'_>) -> Result<bool> {
    use wasmparser::{ComponentExport, ComponentExternalKind::Module, ComponentInstance};
    let mut kinds = Vec::new();
    if section.id == ComponentSectionId::Export as u8 {
        for export in entries::<ComponentExport<'_>>(section)? {
            kinds.push(export?.kind);
        }
    } else if section.id == ComponentSectionId::Instance as u8 {
        for instance in entries(section)? {
            match instance? {
                ComponentInstance::Instantiate { args, .. } => kinds.extend(args.iter().map(|arg| arg.kind)),
                ComponentInstance::FromExports(exports) => kinds.extend(exports.iter().map(|it| it.kind)),
            }
        }
    }
    // A module cannot be imported without a core type.
    Ok(section.id == ComponentSectionId::CoreType as u8 || kinds.contains(&Module))
}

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
pub(super) fn with_memory_of(wasm: &[u8], other: &[u8]) -> Result<Vec<u8>> {
    let owner = Owner::among(&sections(other)?)?;
    let data = owner.section(SectionId::Data).ok_or_else(|| wasmtime::format_err!("it has no data"))?;
    replace_memory(wasm, owner.memory.minimum, data)
}

/// The smallest memory with which the component is valid, all zeros.
pub(super) fn blank_memory(wasm: &[u8]) -> Result<Vec<u8>> {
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
