//! Finds the kernels in a module that launch work from the GPU, which CUPTI does not report.

const SHT_SYMTAB: u32 = 2;
/// `.nv.callgraph`: pairs of a caller's and a callee's symbol, and then other lists.
const SHT_CALL_GRAPH: u32 = 0x7000_0001;
const END_OF_CALLS: u32 = -2_i32 as u32;
/// In a symbol's `st_other`.
const ENTRY_POINT: u8 = 0x10;
const SECTION_BYTES: usize = 64;
const SYMBOL_BYTES: usize = 24;

fn field<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

fn word(bytes: &[u8], at: usize) -> Option<u32> {
    field(bytes, at).map(u32::from_le_bytes)
}

fn size(bytes: &[u8], at: usize) -> Option<usize> {
    field(bytes, at).map(usize::from_le_bytes)
}

/// The driver's functions for dynamic parallelism, and for launching a graph from a kernel.
fn is_launch(name: &[u8]) -> bool {
    let has = |part: &[u8]| name.windows(part.len()).any(|window| window == part);
    let is_drivers = [&b"cuda"[..], b"__cuda", b"cnp"].map(|start| name.starts_with(start));
    is_drivers.contains(&true) && (has(b"LaunchDevice") || has(b"GraphLaunch"))
}

/// Their mangled names. `None` if the module is no ELF file that we can read.
pub fn launching_kernels(cubin: &[u8]) -> Option<Vec<&[u8]>> {
    let table = cubin
        .strip_prefix(b"\x7fELF")
        .and(cubin.get(size(cubin, 40)?..))?;
    let count = match u16::from_le_bytes(field(cubin, 60)?) {
        0 => size(table, 32)?,
        count => count.into(),
    };
    let sections = || table.chunks_exact(SECTION_BYTES).take(count);
    let of_kind = |kind| sections().find(|section| word(section, 4) == Some(kind));
    let content = |section: &[u8]| cubin.get(size(section, 24)?..)?.get(..size(section, 32)?);

    let header = of_kind(SHT_SYMTAB)?;
    let texts = content(sections().nth(word(header, 40)? as usize)?)?;
    let (symbols, _) = content(header)?.as_chunks::<SYMBOL_BYTES>();
    let name = |symbol: &[u8; SYMBOL_BYTES]| {
        let text = texts.get(word(symbol, 0)? as usize..)?;
        text.split(|&byte| byte == 0).next()
    };
    let is_imported = |symbol: &[u8; SYMBOL_BYTES]| symbol[6..8] == [0, 0];
    let mut launches: Vec<bool> = (symbols.iter())
        .map(|symbol| is_imported(symbol) && name(symbol).is_some_and(is_launch))
        .collect();
    if !launches.contains(&true) {
        return Some(Vec::new());
    }

    let calls = of_kind(SHT_CALL_GRAPH)
        .and_then(content)
        .unwrap_or_default();
    let calls: Vec<[usize; 2]> = (calls.chunks_exact(8))
        .filter_map(|pair| Some([word(pair, 0)?, word(pair, 4)?]))
        .take_while(|&[_, callee]| callee != END_OF_CALLS)
        .map(|pair| pair.map(|index| index as usize))
        .filter(|pair| pair.iter().all(|&index| index < symbols.len()))
        .collect();
    while let Some(&[caller, _]) =
        (calls.iter()).find(|call| launches[call[1]] && !launches[call[0]])
    {
        launches[caller] = true;
    }
    let kernels = || (symbols.iter().zip(&launches)).filter(|(it, _)| it[5] & ENTRY_POINT != 0);
    // A launch through a function pointer is in no kernel's calls, so then any of them may make it.
    let is_traced = kernels().any(|(_, &launches)| launches);
    let launching = kernels().filter(|&(_, &launches)| launches || !is_traced);
    Some(launching.filter_map(|(symbol, _)| name(symbol)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Symbols count from 1. Each has its name, whether it is a kernel, and whether it is defined.
    fn module(symbols: &[(&str, bool, bool)], calls: &[[i32; 2]]) -> Vec<u8> {
        let (mut texts, mut table) = (vec![0], vec![0; SYMBOL_BYTES]);
        for &(name, is_kernel, is_defined) in symbols {
            table.extend((texts.len() as u32).to_le_bytes());
            table.extend([
                0x12,
                ENTRY_POINT * u8::from(is_kernel),
                is_defined.into(),
                0,
            ]);
            table.extend([0; 16]);
            texts.extend(name.bytes().chain([0]));
        }
        let calls = calls
            .concat()
            .into_iter()
            .flat_map(i32::to_le_bytes)
            .collect();
        let (mut file, mut sections) = (b"\x7fELF".to_vec(), Vec::new());
        file.resize(64, 0);
        for (kind, content) in [(3, texts), (SHT_SYMTAB, table), (SHT_CALL_GRAPH, calls)] {
            let words = [
                (kind as usize) << 32,
                0,
                0,
                file.len(),
                content.len(),
                0,
                0,
                0,
            ];
            sections.extend(words.map(usize::to_le_bytes).concat());
            file.extend(content);
        }
        let start = file.len();
        file[40..48].copy_from_slice(&start.to_le_bytes());
        file[60] = 3;
        [file, sections].concat()
    }

    #[test]
    fn only_kernels_that_reach_a_launch_are_found() {
        let symbols = [
            ("parent", true, true),
            ("child", true, true),
            ("helper", false, true),
            ("__cuda_syscall_cnpv2LaunchDeviceV2", false, false),
            ("cudaGraphSetConditional", false, false),
        ];
        let cubin = module(
            &symbols,
            &[[0, -1], [1, 3], [3, 4], [2, 5], [0, -2], [2, 1]],
        );
        assert_eq!(launching_kernels(&cubin).unwrap(), [b"parent"]);
        assert_eq!(launching_kernels(&module(&symbols, &[])).unwrap().len(), 2);
        assert!(
            launching_kernels(&module(&symbols[..3], &[[1, 3]]))
                .unwrap()
                .is_empty()
        );
        for length in 0..cubin.len() - SECTION_BYTES {
            assert_eq!(launching_kernels(&cubin[..length]), None);
        }
    }
}
