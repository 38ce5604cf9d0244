//! What Linux says of the machine's memory and of this process's.

use std::fs::read_to_string;
use std::path::Path;

/// The process's pages that are in memory, in bytes.
#[derive(Clone, Copy, Default)]
pub struct Resident {
    /// The pages that no file backs, which the system cannot evict.
    pub anonymous: u64,
    pub of_files: u64,
    /// The most that both together have been.
    pub peak: u64,
}

impl Resident {
    pub fn now() -> Option<Self> {
        Self::of(Path::new("/proc/self"))
    }

    pub fn of(process: &Path) -> Option<Self> {
        let status = read_to_string(process.join("status")).ok()?;
        let (all, anonymous) = (field_bytes(&status, "VmRSS:")?, field_bytes(&status, "RssAnon:")?);
        Some(Self {
            anonymous,
            of_files: all.saturating_sub(anonymous),
            peak: field_bytes(&status, "VmHWM:")?,
        })
    }

    pub fn total(self) -> u64 {
        self.anonymous + self.of_files
    }
}

fn field_bytes(table: &str, name: &str) -> Option<u64> {
    let kilobytes = table.lines().find_map(|line| line.strip_prefix(name))?;
    Some(kilobytes.split_whitespace().next()?.parse::<u64>().ok()? * 1024)
}

/// The machine's memory, or less if a control group allows less.
pub(crate) fn available_memory() -> Option<u64> {
    let machine = field_bytes(&read_to_string("/proc/meminfo").ok()?, "MemTotal:")?;
    let groups = read_to_string("/proc/self/cgroup").unwrap_or_default();
    Some(
        group_limit(Path::new("/sys/fs/cgroup"), &groups)
            .map_or(machine, |limit| limit.min(machine)),
    )
}

/// The least limit of the process's group and those around it, in either version of the hierarchy.
fn group_limit(root: &Path, groups: &str) -> Option<u64> {
    let of_line = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (folder, file) = match controllers {
            "" => ("", "memory.max"),
            _ if controllers.split(',').any(|controller| controller == "memory") => {
                ("memory", "memory.limit_in_bytes")
            }
            _ => return None,
        };
        let limit = |group: &Path| {
            read_to_string(root.join(folder).join(group).join(file))
                .ok()?
                .trim()
                .parse::<u64>()
                .ok()
        };
        Path::new(group.trim_start_matches('/')).ancestors().filter_map(limit).min()
    };
    groups.lines().filter_map(of_line).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_group_sets_the_limit() {
        let root = tempfile::tempdir().unwrap();
        for (file, limit) in [
            ("pod/app/memory.max", "max\n"),
            ("pod/memory.max", "3000\n"),
            ("memory.max", "9000\n"),
            ("memory/memory.limit_in_bytes", "5000\n"),
        ] {
            let path = root.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, limit).unwrap();
        }
        assert_eq!(group_limit(root.path(), "0::/pod/app\n"), Some(3000));
        assert_eq!(group_limit(root.path(), "0::/\n"), Some(9000));
        assert_eq!(group_limit(root.path(), "5:cpu:/a\n4:memory:/outside/view\n"), Some(5000));
        assert_eq!(group_limit(root.path(), "5:cpu:/a\n"), None);
    }
}
