//! Writes a container's size as the settings of the program that asks for it.

use mohair_stats::{SizeAdvice, SizeGroup};

/// The least overhead that Spark adds to a heap. Otherwise it adds a tenth.
const SPARK_OVERHEAD_MB_MIN: i64 = 384;
/// The least heap to advise, since Spark refuses to start with much less.
const SPARK_HEAP_MB_MIN: i64 = 512;

/// Returns the options that ask for the advised size. Where the cluster cannot tell which line applies, each
/// says when it does.
pub fn settings(application_type: &str, size: &SizeGroup, advice: &SizeAdvice) -> Vec<String> {
    let memory_mb = advice.memory_mb;
    let cores = advice.vcores.ceil().max(1.0);
    let spark = |whose: &str| {
        let (heap, overhead) = heap_and_overhead(size, memory_mb);
        format!(
            "--conf spark.{whose}.memory={heap}m --conf spark.{whose}.memoryOverhead={overhead}m --conf spark.{whose}.cores={cores}"
        )
    };
    let task = |task| {
        format!(
            "-Dmapreduce.{task}.memory.mb={memory_mb} -Dmapreduce.{task}.cpu.vcores={cores}  # if these are the {task}s"
        )
    };
    match (application_type.to_uppercase().as_str(), size.is_master) {
        ("MOHAIR", false) => vec![format!("mohair run --memory {memory_mb}M --vcores {} ...", advice.vcores)],
        // The user cannot choose the size of this master.
        ("MOHAIR", true) => Vec::new(),
        ("SPARK", false) => vec![spark("executor")],
        ("SPARK", true) => {
            vec![spark("driver") + "  # in cluster mode", spark("yarn.am") + "  # in client mode"]
        }
        ("MAPREDUCE", false) => vec![task("map"), task("reduce")],
        ("MAPREDUCE", true) => vec![format!(
            "-Dyarn.app.mapreduce.am.resource.mb={memory_mb} -Dyarn.app.mapreduce.am.resource.cpu-vcores={cores} \
             -Dyarn.app.mapreduce.am.command-opts=-Xmx{}m",
            memory_mb / 5 * 4
        )],
        ("APACHE FLINK", false) => {
            vec![format!("-Dtaskmanager.memory.process.size={memory_mb}m -Dyarn.containers.vcores={cores}")]
        }
        ("APACHE FLINK", true) => {
            vec![format!("-Djobmanager.memory.process.size={memory_mb}m -Dyarn.appmaster.vcores={cores}")]
        }
        _ => Vec::new(),
    }
}

/// Divides a size between Spark's heap and its overhead. The JVM keeps to its heap by itself, so memory that
/// passed a container's limit was outside the heap, and an increase goes to the overhead.
fn heap_and_overhead(size: &SizeGroup, memory_mb: i64) -> (i64, i64) {
    let heap_within = |total: i64| total.saturating_sub((total / 11).max(SPARK_OVERHEAD_MB_MIN));
    let heap = heap_within(memory_mb.min(size.asked.memory as i64)).max(SPARK_HEAP_MB_MIN);
    (heap, memory_mb.saturating_sub(heap).max(SPARK_OVERHEAD_MB_MIN))
}

#[cfg(test)]
mod tests {
    use mohair_stats::Amounts;

    use super::*;

    fn executor(asked_mb: f64, memory_mb: i64) -> String {
        let size =
            SizeGroup { asked: Amounts { memory: asked_mb, ..Amounts::default() }, ..SizeGroup::default() };
        settings("SPARK", &size, &SizeAdvice { memory_mb, vcores: 2.0, reason: String::new() }).concat()
    }

    #[test]
    fn sparks_heap_shrinks_with_its_container_but_only_the_overhead_grows() {
        let written = |heap, overhead| {
            format!(
                "--conf spark.executor.memory={heap}m --conf spark.executor.memoryOverhead={overhead}m --conf spark.executor.cores=2"
            )
        };
        assert_eq!(executor(11_264.0, 2048), written(1664, 384));
        assert_eq!(executor(11_264.0, 22_528), written(10_240, 12_288));
        assert_eq!(executor(1408.0, 512), written(512, 384));
    }
}
