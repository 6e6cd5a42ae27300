//! The name by which programs ask for a shared library.

use std::fs::File;
use std::path::Path;

use elf::ElfStream;
use elf::abi::{DT_SONAME, SHT_DYNAMIC};
use elf::endian::AnyEndian;

/// Returns a name such as `libcuda.so.1`, or `None` if `path` is not a library for this machine's
/// word size. Drivers ship 32-bit libraries under the same names.
pub fn soname(path: &Path) -> Option<String> {
    let file = File::open(Some(path).filter(|it| it.is_file())?).ok()?;
    let mut library = ElfStream::<AnyEndian, _>::open_stream(file).ok()?;
    if (library.ehdr.class == elf::file::Class::ELF64) != (usize::BITS == 64) {
        return None;
    }
    let offset = library.dynamic().ok()??.iter().find(|it| it.d_tag == DT_SONAME)?.d_val();
    let sections = library.section_headers();
    let dynamic = sections.iter().find(|section| section.sh_type == SHT_DYNAMIC)?;
    let strings = *sections.get(dynamic.sh_link as usize)?;
    let name = library.section_data_as_strtab(&strings).ok()?.get(offset as usize).ok()?;
    Some(name.to_owned()).filter(|name| !name.contains('/'))
}
