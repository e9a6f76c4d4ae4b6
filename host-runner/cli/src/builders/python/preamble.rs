//! A shared library that componentize-py links with CPython, and that runs before it.
//!
//! It is the only way to set up the interpreter that componentize-py starts, so that its memory is the same each time.
//!
//! - It undoes the other libraries' constructors, which store the time and random numbers. They set up the stack canary
//!   and the environment, which it replaces; the start of `clock()`; and mimalloc, which CPython does not use here.
//! - It fixes the seed of string hashes, and makes `islet_boot/first.py` the first module to run.
//! - Imported later as the module `preamble`, it has the C library forget its handles to the host's streams.

use wasm_encoder::{
    CodeSection, ConstExpr, CustomSection, DataSection, Encode, EntityType, ExportKind, ExportSection,
    Function, FunctionSection, GlobalType, ImportSection, InstructionSink, MemArg, MemoryType, Module,
    TypeSection, ValType::I32,
};

const VARIABLES: [(&str, &str); 3] =
    [("PYTHONUNBUFFERED", "1"), ("PYTHONHASHSEED", "0"), ("PYTHONHOME", "/nowhere")];
const CANARY: i32 = 0x7a0d_00ff;

/// `PyImport_FrozenModules`: a `struct _frozen` of name, code, size and is-package, and an empty one to end it.
const FROZEN_MODULES: usize = 0;
/// A `PyModuleDef` with no members.
const MODULE_DEFINITION: usize = 32;
/// A pointer to the copy of the other libraries' variables.
const COPY: usize = 124;
const TEXTS: usize = 128;

// Imported functions, imported globals and types, in the order of their sections.
const SETENV: u32 = 0;
const MALLOC: u32 = 1;
const FREE: u32 = 2;
const INIT_THREAD: u32 = 3;
const MODULE_DEF_INIT: u32 = 4;
const FORGET_HANDLES: u32 = 5;
const MEMORY_BASE: u32 = 0;
const STACK_POINTER: u32 = 1;
const FROZEN_MODULES_VARIABLE: u32 = 2;
const CANARY_VARIABLE: u32 = 3;
const TAKES_NOTHING: u32 = 0;
const GIVES_ONE: u32 = 1;
const TAKES_ONE: u32 = 2;
const MAPS_ONE: u32 = 3;
const MAPS_THREE: u32 = 4;

fn word(offset: u64) -> MemArg {
    MemArg { offset, align: 2, memory_index: 0 }
}

/// Pushes the address of `offset` in the library's data.
fn address<'a, 'b>(code: &'a mut InstructionSink<'b>, offset: usize) -> &'a mut InstructionSink<'b> {
    code.global_get(MEMORY_BASE).i32_const(offset as i32).i32_add()
}

fn copy<'a, 'b>(code: &'a mut InstructionSink<'b>) -> &'a mut InstructionSink<'b> {
    address(code, COPY).i32_load(word(0))
}

/// The stack comes first in memory and is empty here. The other libraries' variables lie between it and our own.
fn size_of_variables<'a, 'b>(code: &'a mut InstructionSink<'b>) -> &'a mut InstructionSink<'b> {
    code.global_get(MEMORY_BASE).global_get(STACK_POINTER).i32_sub()
}

/// It runs before any constructor.
fn save_variables() -> Function {
    let mut function = Function::new([]);
    let code = &mut function.instructions();
    size_of_variables(address(code, COPY)).call(MALLOC).i32_store(word(0));
    size_of_variables(copy(code).global_get(STACK_POINTER)).memory_copy(0, 0).end();
    function
}

fn restore_variables(code: &mut InstructionSink<'_>) {
    size_of_variables(copy(code.global_get(STACK_POINTER))).memory_copy(0, 0);
    size_of_variables(copy(code).i32_const(0)).memory_fill(0);
    copy(code).call(FREE).call(INIT_THREAD);
    code.i32_const(0).i32_const(0).global_get(STACK_POINTER).memory_fill(0);
    code.global_get(CANARY_VARIABLE).i32_const(CANARY).i32_store(word(0));
}

/// The last constructor to run. It adds what it needs to `data`.
fn constructor(first: &[u8], data: &mut Vec<u8>) -> Function {
    let mut place = |bytes: &[u8]| {
        data.extend([bytes, &[0]].concat());
        data.len() - bytes.len() - 1
    };
    let mut function = Function::new([]);
    let code = &mut function.instructions();
    restore_variables(code);
    for (name, value) in VARIABLES {
        address(code, place(name.as_bytes()));
        address(code, place(value.as_bytes())).i32_const(1).call(SETENV).drop();
    }
    address(address(code, FROZEN_MODULES), place(b"encodings")).i32_store(word(0));
    address(address(code, FROZEN_MODULES), place(first)).i32_store(word(4));
    address(code, FROZEN_MODULES).i32_const(first.len() as i32).i32_store(word(8));
    address(code.global_get(FROZEN_MODULES_VARIABLE), FROZEN_MODULES).i32_store(word(0)).end();
    function
}

/// `first` is the marshalled code of `first.py`.
pub fn library(first: &[u8]) -> Vec<u8> {
    let mut on_import = Function::new([]);
    address(on_import.instructions().call(FORGET_HANDLES), MODULE_DEFINITION).call(MODULE_DEF_INIT).end();
    let mut data = vec![0; TEXTS];
    let own = [
        ("__wasm_apply_data_relocs", TAKES_NOTHING, save_variables()),
        ("__wasm_call_ctors", TAKES_NOTHING, constructor(first, &mut data)),
        ("PyInit_preamble", GIVES_ONE, on_import),
    ];

    let (mut functions, mut exports, mut code) =
        (FunctionSection::new(), ExportSection::new(), CodeSection::new());
    for (index, (name, kind, body)) in (FORGET_HANDLES + 1..).zip(own) {
        functions.function(kind);
        exports.export(name, ExportKind::Func, index);
        code.function(&body);
    }
    let mut module = Module::new();
    module
        .section(&dynamic_linking(data.len()))
        .section(&types())
        .section(&imports())
        .section(&functions)
        .section(&exports)
        .section(&code)
        .section(DataSection::new().active(0, &ConstExpr::global_get(MEMORY_BASE), data));
    module.finish()
}

/// The `dylink.0` section: how much memory it needs, and the libraries that must be set up before it.
fn dynamic_linking(data_size: usize) -> CustomSection<'static> {
    const MEMORY_INFO: u8 = 1;
    const NEEDED: u8 = 2;
    let (mut memory, mut needed, mut section) = (Vec::new(), Vec::new(), Vec::new());
    // The size and alignment of its memory, and of its table.
    [data_size, 3, 0, 0].iter().for_each(|number| number.encode(&mut memory));
    ["libc.so", "libpython3.14.so"].as_slice().encode(&mut needed);
    for (kind, content) in [(MEMORY_INFO, memory), (NEEDED, needed)] {
        section.push(kind);
        content.encode(&mut section);
    }
    CustomSection { name: "dylink.0".into(), data: section.into() }
}

fn types() -> TypeSection {
    let mut types = TypeSection::new();
    types.ty().function([], []);
    types.ty().function([], [I32]);
    types.ty().function([I32], []);
    types.ty().function([I32], [I32]);
    types.ty().function([I32; 3], [I32]);
    types
}

fn imports() -> ImportSection {
    let global = |mutable| GlobalType { val_type: I32, mutable, shared: false };
    let memory =
        MemoryType { minimum: 0, maximum: None, memory64: false, shared: false, page_size_log2: None };
    let mut imports = ImportSection::new();
    for (name, kind) in [
        ("setenv", MAPS_THREE),
        ("malloc", MAPS_ONE),
        ("free", TAKES_ONE),
        ("__wasi_init_tp", TAKES_NOTHING),
        ("PyModuleDef_Init", MAPS_ONE),
        ("__wasilibc_reset_preopens", TAKES_NOTHING),
    ] {
        imports.import("env", name, EntityType::Function(kind));
    }
    imports
        .import("env", "memory", memory)
        .import("env", "__memory_base", global(false))
        .import("env", "__stack_pointer", global(true))
        .import("GOT.mem", "PyImport_FrozenModules", global(true))
        .import("GOT.mem", "__stack_chk_guard", global(true));
    imports
}
