//! What a hardware counter's name says of it. Most formats tell nothing else.

/// `TCC_HIT[12]` is one instance of `TCC_HIT`.
pub fn without_instance(counter: &str) -> &str {
    match counter
        .strip_suffix(']')
        .and_then(|rest| rest.rsplit_once('['))
    {
        Some((name, index)) if index.parse::<u32>().is_ok() => name,
        _ => counter,
    }
}

/// One kernel's value, from the `sum` of its `instances`.
pub fn of_instances(counter: &str, sum: f64, instances: u32) -> f64 {
    if instances == 1 || is_summable(counter) {
        sum
    } else {
        sum / f64::from(instances)
    }
}

/// Whether the values of two kernels add up, as counts do and as ratios, rates and constants do not.
pub fn is_summable(counter: &str) -> bool {
    /// Those of AMD's derived counters in mixed case that are amounts.
    const AMOUNTS: [&str; 7] = [
        "FetchSize",
        "WriteSize",
        "MemWrites32B",
        "Wavefronts",
        "AggSysCycles",
        "MfmaFlops",
        "ValuIops",
    ];
    const RATIO_WORDS: [&str; 7] = [
        "PER",
        "UTIL",
        "UTILIZATION",
        "PERCENT",
        "RATE",
        "RATIO",
        "BANDWIDTH",
    ];
    const CONSTANTS: [&str; 4] = ["CU_NUM", "SE_NUM", "SIMD_NUM", "MAX_WAVE_SIZE"];
    const PERCENTAGES: [&str; 2] = ["WAVE_DEP_WAIT", "WAVE_ISSUE_WAIT"];
    let name = without_instance(counter);
    // NVIDIA: a count ends in how it is gathered over the GPU's units.
    if name.contains("__") {
        return [".sum", ".avg", ".min", ".max"]
            .iter()
            .any(|end| name.ends_with(end));
    }
    // AMD: the hardware's own counters are in capitals, but for a like ending.
    let mut endings = ["_sum", "_avr", "_min", "_max"].into_iter();
    let stem = endings
        .find_map(|end| name.strip_suffix(end))
        .unwrap_or(name);
    if stem.contains(char::is_lowercase) {
        AMOUNTS.iter().any(|start| stem.starts_with(start))
    } else {
        !CONSTANTS.contains(&stem)
            && !PERCENTAGES.contains(&stem)
            && !stem.split('_').any(|word| RATIO_WORDS.contains(&word))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ratios_instances_are_averaged() {
        assert_eq!(
            ["SQ_WAVES", "VALUBusy"].map(|name| of_instances(name, 80.0, 4)),
            [80.0, 20.0]
        );
    }

    #[test]
    fn only_amounts_are_summable() {
        let amounts = "SQ_WAVES TCC_HIT_sum TCC_HIT[3] GRBM_GUI_ACTIVE FETCH_SIZE FetchSize MfmaFlopsF16 \
            dram__bytes.sum sm__cycles_elapsed.max";
        let others = "L2CacheHit VALUBusy VALUInsts MeanOccupancyPerCU GPU_UTIL BANDWIDTH_EA CU_NUM simd_count \
            WAVE_DEP_WAIT WAVE_ISSUE_WAIT RDC_OPS_16_PER_SIMDCYCLE \
            dram__bytes.sum.per_second lts__t_sector_hit_rate.pct launch__registers_per_thread \
            sm__throughput.avg.pct_of_peak_sustained_elapsed";
        for (names, expected) in [(amounts, true), (others, false)] {
            for name in names.split_whitespace() {
                assert_eq!(is_summable(name), expected, "{name}");
            }
        }
    }
}
