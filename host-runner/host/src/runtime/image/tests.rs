use proptest::prelude::*;
use wasm_encoder::{Component, InstanceSection, Module, ModuleArg, ModuleSection};
use wasmtime::{Engine, Instance, Store};

use super::*;

const SIZE: usize = 2 << 20;

/// A component of one module, with enough data to be split.
fn component(memory: &[u8]) -> Vec<u8> {
    let kind = MemoryType { minimum: 1, maximum: None, memory64: false, shared: false, page_size_log2: None };
    let mut component = Component::new();
    component
        .section(&ModuleSection(Module::new().section(&memory_section(kind))))
        .section(InstanceSection::new().instantiate(0, Vec::<(&str, ModuleArg)>::new()));
    with_memory(&component.finish(), memory).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, ..crate::seeded() })]

    #[test]
    fn a_memory_comes_out_as_it_went_in_and_leaves_the_code_alone(
        holes in prop::collection::vec((0..SIZE, 0..20_000usize), 0..40),
        spare_pages in 0..3usize,
    ) {
        let mut memory = vec![7; SIZE];
        memory.resize(SIZE + spare_pages * (64 << 10), 0);
        for (start, length) in holes {
            memory[start..SIZE.min(start + length)].fill(0);
        }
        let parts = split(&component(&memory)).unwrap();
        prop_assert_eq!(&parts.code, &split(&component(&vec![1; SIZE])).unwrap().code);

        let engine = Engine::default();
        wasmtime::component::Component::from_binary(&engine, &parts.code).unwrap();
        let (mut store, module) = (Store::new(&engine, ()), wasmtime::Module::from_binary(&engine, &parts.memory).unwrap());
        let started = Instance::new(&mut store, &module, &[]).unwrap().get_memory(&mut store, "memory").unwrap();
        prop_assert!(started.data(&store) == memory);
    }
}

#[test]
fn damage_to_any_byte_of_the_structure_gives_an_error_or_other_parts() {
    let whole = component(&vec![1; SIZE]);
    let intact = split(&whole).unwrap();
    // Past the two headers, whose bytes the checks before a split have read.
    let header = 8 + 5..8 + 5 + 8;
    for place in (8..48).filter(|place| !header.contains(place)).chain(whole.len() - 6..whole.len()) {
        for flip in [0x01, 0x40, 0x80] {
            let mut damaged = whole.clone();
            damaged[place] ^= flip;
            let is_taken_for_intact =
                split(&damaged).is_ok_and(|it| it.code == intact.code && it.memory == intact.memory);
            assert!(!is_taken_for_intact, "byte {place}, flipped by {flip}");
        }
    }
}
