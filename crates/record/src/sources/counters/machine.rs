//! Reads system-wide counters from `/proc` and `/sys`. A counter that the machine lacks is left
//! out.

use std::fs;
use std::path::{Path, PathBuf};

use foldhash::HashMap;
use procfs::DiskStat;
use syscap_format::CounterValue::{self, Float, Int};

/// The number of network interfaces that get counters of their own. A container host has hundreds.
const MAX_INTERFACES: usize = 16;

/// The current value of one counter.
pub struct CounterReading {
    pub category: &'static str,
    pub name: String,
    pub description: &'static str,
    pub value: CounterValue,
}

/// The reader of the counters for CPUs, memory, disks, the network and power.
pub struct MachineCounters {
    /// The folder that contains `proc` and `sys`.
    root: PathBuf,
    cpus_with_frequency: Vec<Device>,
    batteries: Vec<Device>,
    energy_zones: Vec<Device>,
    disks: Vec<Device>,
    /// The last value of each cumulative figure.
    totals: HashMap<String, u64>,
    readings: Vec<CounterReading>,
}

/// A folder in `/sys` that describes a device.
#[derive(Clone)]
struct Device {
    folder: PathBuf,
    name: String,
}

/// The cumulative input and output of a disk, in operations, or of a network interface, in bytes.
struct Traffic {
    /// The end of the counters' names, such as ` (sda)`.
    suffix: String,
    input: u64,
    output: u64,
}

impl MachineCounters {
    pub fn new(root: PathBuf) -> Self {
        let mut batteries = find_devices(&root.join("sys/class/power_supply"), "type");
        batteries.retain(|supply| read_text(&supply.folder.join("type")).trim() == "Battery");
        Self {
            cpus_with_frequency: find_devices(
                &root.join("sys/devices/system/cpu"),
                "cpufreq/scaling_cur_freq",
            ),
            energy_zones: find_devices(&root.join("sys/class/powercap"), "energy_uj"),
            // Partitions and layered devices have no `device`, and would count an access twice.
            disks: find_devices(&root.join("sys/block"), "device"),
            batteries,
            root,
            totals: HashMap::default(),
            readings: Vec::new(),
        }
    }

    /// Reads all counters. `seconds` is the time since the last call. The first call returns no
    /// rates.
    pub fn read(&mut self, seconds: f64) -> Vec<CounterReading> {
        self.read_cpu_usage();
        self.read_cpu_frequencies();
        self.read_memory();
        self.read_disks();
        self.read_network();
        self.read_batteries();
        self.read_power(seconds);
        std::mem::take(&mut self.readings)
    }

    fn add(
        &mut self,
        category: &'static str,
        name: String,
        description: &'static str,
        value: CounterValue,
    ) {
        self.readings.push(CounterReading { category, name, description, value });
    }

    /// Returns how much a cumulative figure has grown since the last call with the same `key`.
    /// Returns `None` the first time, and after the figure was reset.
    fn delta(&mut self, key: String, total: u64) -> Option<u64> {
        total.checked_sub(self.totals.insert(key, total)?)
    }

    fn add_delta(
        &mut self,
        category: &'static str,
        name: String,
        description: &'static str,
        total: u64,
    ) {
        if let Some(delta) = self.delta(name.clone(), total) {
            self.add(category, name, description, Int(delta as i64));
        }
    }

    /// This does not use `procfs::KernelStats`, which drops the numbers of the CPUs. They have gaps
    /// while a CPU is offline.
    fn read_cpu_usage(&mut self) {
        let stat = read_text(&self.root.join("proc/stat"));
        for line in stat.lines().map_while(|line| line.strip_prefix("cpu")) {
            let (cpu, times) = line.split_once(' ').unwrap_or_default();
            // The guest times that follow these are included in `user` and `nice`.
            let [user, nice, system, idle, iowait, irq, soft_irq, steal, ..] =
                parse_numbers(times)[..]
            else {
                continue;
            };
            let busy = self.delta(format!("busy {cpu}"), user + nice + system + irq + soft_irq);
            let not_busy = self.delta(format!("idle {cpu}"), idle + iowait + steal);
            if let (Some(busy), Some(not_busy)) = (busy, not_busy)
                && busy + not_busy > 0
            {
                let name =
                    if cpu.is_empty() { "Combined".into() } else { format!("Total CPU {cpu}") };
                let percent = Float(100.0 * busy as f64 / (busy + not_busy) as f64);
                self.add("CPU Percent", name, "Percent of the time that the CPU was busy", percent);
            }
        }
    }

    fn read_cpu_frequencies(&mut self) {
        for cpu in self.cpus_with_frequency.clone() {
            if let Some(current) = read_number(&cpu.folder.join("cpufreq/scaling_cur_freq"))
                && let Some(max @ 1..) = read_number(&cpu.folder.join("cpufreq/cpuinfo_max_freq"))
            {
                let name = cpu.name.replace("cpu", "CPU ");
                let percent = Float(100.0 * current as f64 / max as f64);
                self.add("CPU Frequency", name, "Percent of the CPU's highest frequency", percent);
            }
        }
    }

    /// This does not use `procfs::Meminfo`, which fails if any of many unrelated lines is missing,
    /// such as `Slab` or `VmallocChunk`. A sandbox that emulates the file may leave those out.
    fn read_memory(&mut self) {
        let meminfo = read_text(&self.root.join("proc/meminfo"));
        let kibibytes = |key| {
            parse_numbers(meminfo.lines().find_map(|line| line.strip_prefix(key))?).first().copied()
        };
        if let Some(total) = kibibytes("MemTotal:")
            && let Some(available) = kibibytes("MemAvailable:")
        {
            let used = Float(total.saturating_sub(available) as f64 * 1024.0);
            self.add(
                "Memory",
                "Used".into(),
                "Bytes of the machine's memory that are in use",
                used,
            );
        }
    }

    fn read_disks(&mut self) {
        // Each line is parsed on its own, so that one malformed line does not hide every disk.
        let disks = read_text(&self.root.join("proc/diskstats"))
            .lines()
            .filter_map(|line| DiskStat::from_line(line).ok())
            .filter(|stat| self.disks.iter().any(|disk| disk.name == stat.name))
            .map(|stat| Traffic::of_device(&stat.name, stat.reads, stat.writes))
            .collect();
        for Traffic { suffix, input, output } in prepend_sum(disks, " (Combined)") {
            let name = format!("Total Reads{suffix}");
            self.add_delta("Disk", name, "Reads since the last value", input);
            let name = format!("Total Writes{suffix}");
            self.add_delta("Disk", name, "Writes since the last value", output);
        }
    }

    /// This does not use `procfs::net::InterfaceDeviceStatus`, which loses the kernel's order of
    /// the interfaces. That order decides which of them get counters of their own.
    fn read_network(&mut self) {
        let parse_line = |line: &str| {
            let (name, fields) = line.split_once(':')?;
            let [received, _, _, _, _, _, _, _, sent, ..] = parse_numbers(fields)[..] else {
                return None;
            };
            Some(Traffic::of_device(name.trim(), received, sent))
        };
        let interfaces =
            read_text(&self.root.join("proc/net/dev")).lines().filter_map(parse_line).collect();
        for Traffic { suffix, input, output } in
            prepend_sum(interfaces, "").into_iter().take(1 + MAX_INTERFACES)
        {
            let name = format!("RX Bytes{suffix}");
            self.add_delta("Network", name, "Bytes received since the last value", input);
            let name = format!("TX Bytes{suffix}");
            self.add_delta("Network", name, "Bytes sent since the last value", output);
        }
    }

    fn read_batteries(&mut self) {
        for Device { folder, name } in self.batteries.clone() {
            if let Some(charge) = read_number(&folder.join("charge_now")) {
                self.add("Battery Charge", name, "Microampere-hours left", Int(charge as i64));
            } else if let Some(energy) = read_number(&folder.join("energy_now")) {
                self.add("Battery Charge", name, "Microwatt-hours left", Int(energy as i64));
            }
        }
    }

    fn read_power(&mut self, seconds: f64) {
        for zone in self.energy_zones.clone() {
            if let Some(total) = read_number(&zone.folder.join("energy_uj"))
                && let Some(microjoules) = self.delta(zone.name.clone(), total)
            {
                let label = read_text(&zone.folder.join("name"));
                let name =
                    format!("{} ({})", label.trim(), zone.name.trim_start_matches("intel-rapl:"));
                self.add("RAPL", name, "Watts", Float(microjoules as f64 / 1e6 / seconds));
            }
        }
    }
}

impl Traffic {
    fn of_device(name: &str, input: u64, output: u64) -> Self {
        Self { suffix: format!(" ({name})"), input, output }
    }
}

/// Puts the sum of `devices` before them, unless there are none.
fn prepend_sum(mut devices: Vec<Traffic>, suffix: &str) -> Vec<Traffic> {
    if !devices.is_empty() {
        let input = devices.iter().map(|device| device.input).sum();
        let output = devices.iter().map(|device| device.output).sum();
        devices.insert(0, Traffic { suffix: suffix.into(), input, output });
    }
    devices
}

/// Lists the folders in `parent` in which `required_file` can be opened, sorted by name.
fn find_devices(parent: &Path, required_file: &str) -> Vec<Device> {
    let mut devices = Vec::new();
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let folder = entry.path();
        if fs::File::open(folder.join(required_file)).is_ok() {
            devices.push(Device { folder, name: entry.file_name().to_string_lossy().into_owned() });
        }
    }
    devices.sort_by(|a, b| a.folder.cmp(&b.folder));
    devices
}

/// Returns an empty string if the file cannot be read.
fn read_text(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

fn read_number(path: &Path) -> Option<u64> {
    read_text(path).trim().parse().ok()
}

fn parse_numbers(text: &str) -> Vec<u64> {
    text.split_whitespace().filter_map(|word| word.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_laptops_files_give_sysprofs_counters() {
        let root = tempfile::tempdir().unwrap();
        let write = |step: u64| {
            let files = [
                (
                    "proc/stat",
                    format!(
                        "cpu  {} 0 0 {step} 0 0 0 0\ncpu0 {step} 0 0 {step} 0 0 0 0\nintr 5",
                        3 * step
                    ),
                ),
                ("proc/meminfo", "MemTotal:  10 kB\nMemFree: 1 kB\nMemAvailable: 6 kB".into()),
                (
                    "proc/diskstats",
                    format!(
                        "8 0 sda {step} 0 0 0 {} 0 0 0 0 0 0\n8 1 sda1 {step} 0 0 0 1 0 0 0 0 0 0",
                        2 * step
                    ),
                ),
                ("proc/net/dev", format!("Inter-| Receive\n  lo: {step} 0 0 0 0 0 0 0 7 0")),
                ("sys/block/sda/device", String::new()),
                ("sys/devices/system/cpu/cpu0/cpufreq/scaling_cur_freq", "1000\n".into()),
                ("sys/devices/system/cpu/cpu0/cpufreq/cpuinfo_max_freq", "4000\n".into()),
                ("sys/class/power_supply/AC/type", "Mains\n".into()),
                ("sys/class/power_supply/BAT0/type", "Battery\n".into()),
                ("sys/class/power_supply/BAT0/energy_now", "900\n".into()),
                ("sys/class/powercap/intel-rapl:0/name", "package-0\n".into()),
                ("sys/class/powercap/intel-rapl:0/energy_uj", format!("{}\n", step * 1_000_000)),
            ];
            for (path, contents) in files {
                let path = root.path().join(path);
                fs::create_dir_all(path.parent().unwrap()).unwrap();
                fs::write(path, contents).unwrap();
            }
        };
        write(10);
        let mut machine = MachineCounters::new(root.path().into());
        assert_eq!(machine.read(1.0).len(), 3, "the first call has no rates");
        write(20);
        let readings = machine.read(2.0);
        let found: Vec<_> = readings
            .iter()
            .map(|reading| (reading.category, &*reading.name, reading.value))
            .collect();
        let expected = [
            ("CPU Percent", "Combined", Float(75.0)),
            ("CPU Percent", "Total CPU 0", Float(50.0)),
            ("CPU Frequency", "CPU 0", Float(25.0)),
            ("Memory", "Used", Float(4096.0)),
            ("Disk", "Total Reads (Combined)", Int(10)),
            ("Disk", "Total Writes (Combined)", Int(20)),
            ("Disk", "Total Reads (sda)", Int(10)),
            ("Disk", "Total Writes (sda)", Int(20)),
            ("Network", "RX Bytes", Int(10)),
            ("Network", "TX Bytes", Int(0)),
            ("Network", "RX Bytes (lo)", Int(10)),
            ("Network", "TX Bytes (lo)", Int(0)),
            ("Battery Charge", "BAT0", Int(900)),
            ("RAPL", "package-0 (0)", Float(5.0)),
        ];
        assert_eq!(found, expected);
    }
}
