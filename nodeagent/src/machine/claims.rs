//! Allocates ports and GPUs, each to one container at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self as unix, UnixDatagram};

use heddle_api::PortName;
use rustix::io::Errno;
use rustix::net::sockopt::set_socket_reuseaddr;
use rustix::net::{AddressFamily, SocketFlags, SocketType};
use tokio::sync::watch;

pub struct PortAndGpuAllocator {
    ports: RangeInclusive<u16>,
    pub gpus: u32,
    in_use: watch::Sender<InUse>,
}

struct InUse {
    ports: BTreeSet<u16>,
    gpus: BTreeSet<u32>,
    /// Ports are allocated round-robin, so that a client of an ended container does not reach the
    /// next container.
    next_port: u16,
}

/// One container's ports and GPUs. Dropping the claim frees them.
pub struct PortAndGpuClaim {
    pub ports: BTreeMap<PortName, u16>,
    pub gpus: Vec<u32>,
    /// Locks that keep the machine's other agents from taking the ports before the container has
    /// bound them.
    port_locks: Vec<UnixDatagram>,
    in_use: watch::Sender<InUse>,
}

impl PortAndGpuAllocator {
    pub fn new(ports: RangeInclusive<u16>, gpus: u32, random: u64) -> Self {
        let next_port = ports.start() + (random % ports.len() as u64) as u16;
        let taken = InUse { ports: BTreeSet::new(), gpus: BTreeSet::new(), next_port };
        Self { ports, gpus, in_use: watch::Sender::new(taken) }
    }

    /// Marks ports and GPUs as taken without checking them, as for a container that already runs.
    pub fn restore(&self, ports: BTreeMap<PortName, u16>, gpus: Vec<u32>) -> PortAndGpuClaim {
        self.in_use.send_modify(|taken| {
            taken.ports.extend(ports.values());
            taken.gpus.extend(&gpus);
        });
        let markers = ports.values().copied().filter_map(lock_port).collect();
        PortAndGpuClaim { ports, gpus, port_locks: markers, in_use: self.in_use.clone() }
    }

    /// Allocates ports and GPUs. A port may come with its previous number, which is reused if free.
    pub async fn allocate(
        &self,
        ports: &[(&PortName, Option<u16>)],
        gpus: u64,
    ) -> Result<PortAndGpuClaim, String> {
        if gpus > self.gpus.into() {
            return Err(format!("it needs {gpus} GPUs, and the node now has {}", self.gpus));
        }
        let mut claim = self.allocate_gpus(gpus as usize).await;
        for &(name, earlier) in ports {
            let (first, last) = self.ports.clone().into_inner();
            let (port, marker) = earlier
                .and_then(|port| self.allocate_previous_port(port))
                .or_else(|| self.allocate_next_port())
                .ok_or_else(|| {
                    format!("none of the node's ports from {first} to {last} is free for {name}")
                })?;
            claim.ports.insert(name.clone(), port);
            claim.port_locks.push(marker);
        }
        Ok(claim)
    }

    /// Adds to `claim` the port that the leader has chosen for rank 0 of a gang. Returns false if the
    /// port is in use.
    pub fn claim_master_port(&self, claim: &mut PortAndGpuClaim, port: u16) -> bool {
        let is_free = !self.in_use.borrow().ports.contains(&port) && is_unbound(port, false);
        let lock = is_free.then(|| lock_port(port)).flatten();
        lock.map(|lock| claim.port_locks.push(lock)).is_some()
    }

    /// Waits for `count` free GPUs. The leader may have reassigned those of a container that is
    /// still being stopped.
    async fn allocate_gpus(&self, count: usize) -> PortAndGpuClaim {
        let mut taken = self.in_use.subscribe();
        loop {
            let is_free = |gpu: &u32| !taken.borrow().gpus.contains(gpu);
            let free: Vec<_> = (0..self.gpus).filter(is_free).take(count).collect();
            if free.len() == count {
                return self.restore(BTreeMap::new(), free);
            }
            let _ = taken.changed().await;
        }
    }

    fn allocate_previous_port(&self, port: u16) -> Option<(u16, UnixDatagram)> {
        let is_free = self.ports.contains(&port) && !self.in_use.borrow().ports.contains(&port);
        let marker = (is_free && is_unbound(port, true)).then(|| lock_port(port))??;
        self.in_use.send_modify(|taken| _ = taken.ports.insert(port));
        Some((port, marker))
    }

    fn allocate_next_port(&self) -> Option<(u16, UnixDatagram)> {
        let (first, last) = self.ports.clone().into_inner();
        let mut found = None;
        self.in_use.send_modify(|taken| {
            let in_turn = (taken.next_port..=last).chain(first..taken.next_port);
            let mut free =
                in_turn.filter(|port| !taken.ports.contains(port) && is_unbound(*port, false));
            found = free.find_map(|port| Some((port, lock_port(port)?)));
            if let Some((port, _)) = found {
                taken.ports.insert(port);
                taken.next_port = if port == last { first } else { port + 1 };
            }
        });
        found
    }
}

impl Drop for PortAndGpuClaim {
    fn drop(&mut self) {
        self.in_use.send_modify(|taken| {
            self.ports.values().for_each(|port| _ = taken.ports.remove(port));
            self.gpus.iter().for_each(|gpu| _ = taken.gpus.remove(gpu));
        });
    }
}

/// Binds an abstract socket name for the port, which only one process on the machine can hold.
fn lock_port(port: u16) -> Option<UnixDatagram> {
    let name = unix::SocketAddr::from_abstract_name(format!("heddle-port-{port}")).ok()?;
    UnixDatagram::bind_addr(&name).ok()
}

/// True if the port is free on every address, for both TCP and UDP. The test sockets are bound but
/// never listen.
///
/// With `reuse`, connections that linger from the port's last user do not count, provided that it
/// set `SO_REUSEADDR`. The same program will then set the option again.
fn is_unbound(port: u16, reuse: bool) -> bool {
    let can_bind = |family, address: IpAddr, kind| match rustix::net::socket_with(
        family,
        kind,
        SocketFlags::CLOEXEC,
        None,
    ) {
        Ok(socket) => {
            set_socket_reuseaddr(&socket, reuse && kind == SocketType::STREAM).is_ok()
                && rustix::net::bind(socket, &SocketAddr::new(address, port)).is_ok()
        }
        Err(error) => error == Errno::AFNOSUPPORT,
    };
    [SocketType::STREAM, SocketType::DGRAM].into_iter().all(|kind| {
        can_bind(AddressFamily::INET, Ipv4Addr::UNSPECIFIED.into(), kind)
            && can_bind(AddressFamily::INET6, Ipv6Addr::UNSPECIFIED.into(), kind)
    })
}
