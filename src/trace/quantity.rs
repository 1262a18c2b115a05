//! What a kernel did, as sums of the counters that each family of GPUs has for it.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Quantity {
    /// From and to the GPU's memory.
    ReadBytes,
    WrittenBytes,
    VectorFlops,
    /// Those of tensor cores or matrix cores.
    MatrixFlops,
    L1Hits,
    L1Lookups,
    L2Hits,
    L2Lookups,
    /// Resident warps, in percent of the most that the GPU can hold.
    Occupancy,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Term {
    pub counter: String,
    pub factor: f64,
    /// For FLOPs, the type whose roof holds for them.
    pub dtype: &'static str,
}

/// The source and result types of NVIDIA's tensor counters, from Blackwell back to Turing.
const TENSOR_TYPES: [&str; 6] = [
    "fp16_dst_fp16 fp16_dst_fp32 bf16_dst_fp32 tf32_dst_fp32 fp64 int8 fp8_dst_fp16 fp8_dst_fp32 fp4_fp6_dst_fp16 fp4_fp6_dst_fp32 fp4_dst_fp32",
    "fp16_dst_fp16 fp16_dst_fp32 bf16_dst_fp32 tf32_dst_fp32 fp64 int8 fp4_fp6_fp8_dst_fp16 fp4_fp6_fp8_dst_fp32 fp4_dst_fp32",
    "fp16 bf16_dst_fp32 tf32_dst_fp32 fp64 int8 fp8",
    "fp16_dst_fp16 fp16_dst_fp32 bf16_dst_fp32 tf32_dst_fp32 fp64 int8 fp8",
    "fp16_dst_fp16 fp16_dst_fp32 bf16_dst_fp32 tf32_dst_fp32 fp64 int8",
    "fp16_dst_fp16 fp16_bf16_tf32_dst_fp32 int8",
];
/// The same for AMD's MI350, MI300 and MI200.
const MFMA_TYPES: [&str; 5] = [
    "F16 BF16 F32 F64 I8 F8 XF32 F6F4",
    "F16 BF16 F32 F64 I8 F8 F6F4",
    "F16 BF16 F32 F64 I8 F8 XF32",
    "F16 BF16 F32 F64 I8 F8",
    "F16 BF16 F32 F64 I8",
];
/// AMD counts matrix operations in this unit, and vector instructions by waves of so many lanes.
const MFMA_UNIT: f64 = 512.0;
const WAVE: f64 = 64.0;
const AMDS_L1_LOOKUPS: &str = "TCP_TOTAL_CACHE_ACCESSES_sum";

impl Quantity {
    pub const ALL: [Self; 9] = [
        Self::ReadBytes,
        Self::WrittenBytes,
        Self::VectorFlops,
        Self::MatrixFlops,
        Self::L1Hits,
        Self::L1Lookups,
        Self::L2Hits,
        Self::L2Lookups,
        Self::Occupancy,
    ];

    /// The fullest formula whose counters are all there.
    pub fn formula(self, has: impl Fn(&str) -> bool) -> Option<Vec<Term>> {
        let mut formulas = self.formulas().into_iter();
        formulas.find(|terms| terms.iter().all(|term| has(&term.counter)))
    }

    /// One that holds another comes before it.
    pub fn formulas(self) -> Vec<Vec<Term>> {
        let sum = |counters: &[&str]| counters.iter().map(|&it| term(it, 1.0, "")).collect();
        let kibibytes = |counter: &str| vec![term(counter, 1024.0, "")];
        match self {
            Self::ReadBytes => vec![
                sum(&["dram__bytes_read.sum"]),
                sum(&["dram__bytes_op_read.sum"]),
                kibibytes("FETCH_SIZE"),
            ],
            Self::WrittenBytes => vec![
                sum(&["dram__bytes_write.sum"]),
                sum(&["dram__bytes_op_write.sum"]),
                kibibytes("WRITE_SIZE"),
            ],
            Self::VectorFlops => vec![threads_flops(true), threads_flops(false), waves_flops()],
            Self::MatrixFlops => {
                let nvidias = TENSOR_TYPES.map(|types| {
                    matrix_flops(types, 1.0, |it| format!("sm__ops_path_tensor_src_{it}.sum"))
                });
                let amds = MFMA_TYPES.map(|types| {
                    matrix_flops(types, MFMA_UNIT, |it| {
                        format!("SQ_INSTS_VALU_MFMA_MOPS_{it}")
                    })
                });
                nvidias.into_iter().chain(amds).collect()
            }
            Self::L1Hits => {
                let misses = ["READ", "WRITE", "ATOMIC_WITH_RET", "ATOMIC_WITHOUT_RET"]
                    .map(|kind| term(format!("TCP_TCC_{kind}_REQ_sum"), -1.0, ""));
                vec![
                    sum(&["l1tex__t_sectors_lookup_hit.sum"]),
                    [&[term(AMDS_L1_LOOKUPS, 1.0, "")], &misses[..]].concat(),
                ]
            }
            Self::L1Lookups => vec![
                sum(&[
                    "l1tex__t_sectors_lookup_hit.sum",
                    "l1tex__t_sectors_lookup_miss.sum",
                ]),
                sum(&[AMDS_L1_LOOKUPS]),
            ],
            Self::L2Hits => vec![
                sum(&["lts__t_sectors_lookup_hit.sum"]),
                sum(&["TCC_HIT_sum"]),
                sum(&["GL2C_HIT_sum"]),
            ],
            Self::L2Lookups => vec![
                sum(&[
                    "lts__t_sectors_lookup_hit.sum",
                    "lts__t_sectors_lookup_miss.sum",
                ]),
                sum(&["TCC_HIT_sum", "TCC_MISS_sum"]),
                sum(&["GL2C_HIT_sum", "GL2C_MISS_sum"]),
            ],
            Self::Occupancy => vec![
                sum(&["sm__warps_active.avg.pct_of_peak_sustained_active"]),
                sum(&["OccupancyPercent"]),
            ],
        }
    }
}

fn term(counter: impl Into<String>, factor: f64, dtype: &'static str) -> Term {
    Term {
        counter: counter.into(),
        factor,
        dtype,
    }
}

/// NVIDIA's half instructions work on pairs, and Blackwell `has_pairs` of float32 too.
fn threads_flops(has_pairs: bool) -> Vec<Term> {
    let widths = [
        ("d", "", 1.0, "float64"),
        ("f", "", 1.0, "float32"),
        ("h", "", 2.0, "float32"),
        ("f", "2", 2.0, "float32"),
    ];
    let widths = widths.into_iter().take(3 + usize::from(has_pairs));
    let terms = widths.flat_map(|(width, ending, lanes, dtype)| {
        [("add", 1.0), ("mul", 1.0), ("fma", 2.0)].map(|(operation, flops)| {
            let counter = format!(
                "smsp__sass_thread_inst_executed_op_{width}{operation}{ending}_pred_on.sum"
            );
            term(counter, flops * lanes, dtype)
        })
    });
    terms.collect()
}

fn waves_flops() -> Vec<Term> {
    let widths = [("F64", "float64"), ("F32", "float32"), ("F16", "float32")];
    let terms = widths.into_iter().flat_map(|(width, dtype)| {
        [("ADD", 1.0), ("MUL", 1.0), ("TRANS", 1.0), ("FMA", 2.0)].map(|(operation, flops)| {
            term(
                format!("SQ_INSTS_VALU_{operation}_{width}"),
                flops * WAVE,
                dtype,
            )
        })
    });
    terms.collect()
}

fn matrix_flops(types: &str, factor: f64, counter: fn(&str) -> String) -> Vec<Term> {
    let dtype = |source: &str| match source.split('_').next().unwrap_or_default() {
        "fp16" | "F16" => "float16",
        "bf16" | "BF16" => "bfloat16",
        "tf32" | "XF32" => "tf32",
        "F32" => "float32",
        "fp64" | "F64" => "float64",
        "int8" | "I8" => "int8",
        _ if source.contains('8') => "float8",
        _ => "float4",
    };
    let terms = types
        .split(' ')
        .map(|it| term(counter(it), factor, dtype(it)));
    terms.collect()
}
