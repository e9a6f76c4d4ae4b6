//! Moves a component's memory into a module that the component imports.

use wasm_encoder::reencode::{Reencode, ReencodeComponent, RoundtripReencoder};
use wasm_encoder::{
    ComponentImportSection, ComponentSectionId, ComponentTypeRef, CoreTypeSection, EntityType, ExportKind,
    ExportSection, ImportSection, InstanceSection, MemoryType, ModuleArg, ModuleSection, ModuleType,
    RawSection, SectionId,
};
use wasmparser::{Instance, TypeRef};
use wasmtime::{Result, bail, ensure};

use super::{MODULE, Owner, entries, least_pages, memory_section, sections};

/// The name under which the code imports its memory's module.
pub(crate) const IMPORT: &str = "islet-memory";
const MEMORY: &str = "memory";

/// With less data than this a component holds no interpreter, so nothing else has its code.
const WORTH_SPLITTING: usize = 1 << 20;

/// A component in two parts.
pub(crate) struct Split {
    /// The component, less its memory.
    pub code: Vec<u8>,
    /// A core module that holds nothing but that memory.
    pub memory: Vec<u8>,
}

impl Owner<'_> {
    /// The module, importing its memory as `imported`. That is still memory 0, so its code does not change.
    fn importing(&self, imported: MemoryType) -> Result<wasm_encoder::Module> {
        let mut imports = ImportSection::new();
        for import in super::imports(&self.sections)? {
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
pub(crate) fn split(wasm: &[u8]) -> Result<Split> {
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
