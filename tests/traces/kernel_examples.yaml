# Lines that each built-in pattern is for. Every expression of the table needs one.
driver.unsupported:
  - 'NVRM: in this system is not supported by the 304.43 NVIDIA Linux'
  - 'NVRM: is not supported by the NVIDIA 535.1 driver release.'
  - 'NVRM: installed in this system requires use of the NVIDIA open kernel modules.'
driver.needs_proprietary: ['NVRM: nvidia.ko because it does not include the required GPU']
driver.legacy_gpu:
  - 'NVRM: ignoring the legacy GPU 0000:19:00.0'
  - 'NVRM:  supported through the NVIDIA 470.xx Legacy drivers. Please'
driver.virtual_function: ['NVRM: Aborting probe for VF 0000:19:00.4 since PF is not bound']
driver.taken:
  - 'NVRM: GPU 0000:19:00.0 is already bound to vfio-pci.'
  - 'vfio_pci: add [10de:2330[ffffffff:ffffffff]] class 0x000000/00000000'
  - 'Kernel command line: ro vfio-pci.ids=10de:2330'
  - 'vfio-pci 0000:19:00.0: enabling device (0000 -> 0002)'
driver.displaced: ['NVRM: GPU 0000:19:00.0 is already bound to nouveau.']
driver.shut_out: ['NVRM: No NVIDIA devices probed.']
driver.all_taken: ['NVRM: No NVIDIA devices probed.']
driver.got_none: ['NVRM: No NVIDIA graphics adapter probed!']
driver.fits_none: ['NVRM: None of the NVIDIA devices were initialized.']
driver.too_new: ['NVRM: None of the NVIDIA graphics adapters were initialized!']
driver.no_firmware: ['nvidia 0000:19:00.0: Direct firmware load for nvidia/1.2/gsp_ga10x.bin failed']
driver.mismatch: ['NVRM: API mismatch: the client has the version 1.2, but']
driver.wrong_kernel: ['nvidia_uvm: Unknown symbol a (err -2)']
driver.peermem_misfit: ['nvidia_peermem: Unknown symbol ib_register_peer_memory_client (err -2)']
driver.unbound_in_use: ['NVRM: Attempting to remove minor device 3 with non-zero usage count!']
gpu.probe_explained: ['nvidia: probe of 0000:19:00.0 failed with error -1']
gpu.off_bus_again: &off_bus
  - 'NVRM: GPU 0000:19:00.0: GPU has fallen off the bus.'
  - 'NVRM: fallen off the bus and is not responding to commands.'
gpu.off_bus: *off_bus
gpu.inaccessible:
  - 'nvidia 0000:19:00.0: Unable to change power state from D3hot to D0, device inaccessible'
  - "amdgpu 0000:19:00.0: can't change power state from D3cold to D0 (config space inaccessible)"
  - 'nvidia 0000:19:00.0: not ready 65535ms after bus reset; giving up'
gpu.unplugged: ['NVRM: Attempting to remove device 0000:19:00.0 with non-zero usage count!']
gpu.init_failed:
  - 'nvidia 0000:19:00.0: probe with driver nvidia failed with error -1'
  - 'NVRM: GPU 0000:19:00.0: RmInitAdapter failed! (0x22:0x56:884)'
  - 'NVRM: The NVIDIA probe routine failed for 1 device(s).'
gpu.failure_summary: ['NVRM: GPU 0000:19:00.0: rm_init_adapter failed, device minor number 0']
peermem.error: ['nvidia-peermem nv_get_p2p_free_callback:127 ERROR detected invalid context']
nvidia.routine:
  - 'NVRM: The NVIDIA GPU 0000:19:00.0 (PCI ID: 10de:1db1) installed'
  - 'NVRM: Rate limiting GSP RPC error prints for GPU at PCI:0000:19:00'
  - 'nvidia: module verification failed: signature and/or required key missing'
  - 'nvidia 0000:19:00.0: Direct firmware load for nvidia/1.2/gsp_log_ga10x.bin failed'

pcie.corrected: ['pcieport 0000:18:01.0: AER: Corrected error received: 0000:19:00.0']
gpu.pcie_fatal:
  - 'nvidia 0000:19:00.0: PCIe Bus Error: severity=Uncorrected (Fatal), type=Transaction Layer'
  - 'amdgpu 0000:19:00.0: amdgpu: PCI error: detected callback, state(2)!!'
gpu.pcie_cut_off: ["nvidia 0000:19:00.0: AER: can't recover (no error_detected callback)"]
gpu.pcie_error:
  - 'nvidia 0000:19:00.0: PCIe Bus Error: severity=Uncorrected (Non-Fatal)'
  - 'amdgpu 0000:19:00.0: amdgpu: PCI error: detected callback, state(1)!!'
pcie.fatal:
  - 'pcieport 0000:18:01.0: AER: Uncorrected (Fatal) error received: 0000:19:00.0'
  - 'pcieport 0000:18:01.0: PCIe Bus Error: severity=Uncorrectable (Fatal)'
  - 'dpc 0000:18:01.0:pcie008: DPC ERR_FATAL detected, remove downstream devices'
pcie.contained:
  - 'pcieport 0000:18:01.0: DPC: containment event, ERR_NONFATAL received from 0000:19:00.0'
  - 'dpc 0000:18:01.0:pcie008: DPC containment event, status:0x1f01 source:0x0000'
pcie.not_recovered: ['pcieport 0000:18:01.0: AER: device recovery failed']
pcie.uncorrected:
  - 'pcieport 0000:18:01.0: AER: Uncorrected (Non-Fatal) error received: 0000:19:00.0'
  - 'pcieport 0000:18:01.0: AER: device recovery failed'
pcie.slot_down:
  - 'pcieport 0000:18:01.0: pciehp: Slot(7-1): Link Down'
  - 'pciehp 0000:18:01.0:pcie004: Slot(7): Card not present'
pcie.routine:
  - 'nvidia 0000:19:00.0:   device [10de:2330] error status/mask=00001000/0000a000'
  - 'dpc 0000:18:01.0:pcie008: DPC error containment capabilities: Int Msg #0'
  - 'pci 0000:20:00.0: BAR 13: failed to assign [io  size 0x1000]'
  - 'nvidia 0000:19:00.0:    [12] Timeout'
  - 'snd_hda_intel 0000:19:00.1: Unable to change power state from D3hot to D0, device inaccessible'
  - 'pci 0000:20:00.0: VPD access failed.'
pcie.inaccessible:
  - 'nvme 0000:20:00.0: Unable to change power state from D3cold to D0, device inaccessible'
  - 'vfio-pci 0000:20:00.0: not ready 65535ms after FLR; giving up'

amdgpu.routine:
  - 'amdgpu 0000:19:00.0: amdgpu: 2 correctable hardware errors detected in umc block'
  - 'amdgpu 0000:19:00.0: amdgpu: 2 uncorrectable hardware errors detected in total in umc block'
  - 'amdgpu 0000:19:00.0: amdgpu: RAP: optional rap ta ucode is not available'
amdgpu.memory_error: ['amdgpu 0000:19:00.0: amdgpu: 1 uncorrectable hardware errors detected in umc']
amdgpu.bad_pages: ['amdgpu 0000:19:00.0: amdgpu: RAS records:257 exceed threshold:256']
amdgpu.many_bad_pages: ['amdgpu 0000:19:00.0: amdgpu: RAS records:240 exceeds 90% of threshold:256']
amdgpu.ras_fatal: ['amdgpu 0000:19:00.0: amdgpu: uncorrectable hardware error(ERREVENT) detected!']
amdgpu.poison: ['amdgpu 0000:19:00.0: amdgpu: Poison is created']
amdgpu.lost:
  - 'amdgpu: GPU reset(1) failed'
  - 'amdgpu 0000:19:00.0: amdgpu: Fatal error during GPU init'
  - 'amdgpu: probe of 0000:19:00.0 failed with error -62'
  - 'amdgpu 0000:19:00.0: probe with driver amdgpu failed with error -62'
amdgpu.reset: ['amdgpu 0000:19:00.0: amdgpu: GPU reset begin!']
amdgpu.page_fault: ['[drm:amdgpu_job_timedout [amdgpu]] *ERROR* ring gfx timeout, but soft recovered']
amdgpu.hang: ['[drm:amdgpu_job_timedout [amdgpu]] *ERROR* ring comp_1.0.0 timeout, signaled seq=1']
amdgpu.smu_stuck: ["amdgpu 0000:19:00.0: amdgpu: SMU: I'm not done with your command: SMN_C2PMSG_66:0x1"]
amdgpu.throttled:
  - 'amdgpu 0000:19:00.0: amdgpu: WARN: GPU thermal throttling temperature reached, expect performance'
  - 'amdgpu 0000:19:00.0: amdgpu: WARN: GPU is throttled, expect performance decrease. HBM.'
amdgpu.overheated: ['amdgpu 0000:19:00.0: amdgpu: ERROR: GPU over temperature range(SW CTF) detected!']

memory.corrected: ['EDAC MC0: 1 CE memory read error on DIMM#0', 'Memory failure: 0x1f: already hardware poisoned']
memory.uncorrected: ['EDAC MC0: 1 UE memory read error on DIMM#0']
memory.corrupted:
  - 'Memory failure: 0x1f: Killing a:7 due to hardware memory corruption'
  - 'mce: Uncorrected hardware memory error in user-access at 1f000'
memory.page_retired: ['Memory failure: 0x1f: recovery action for free buddy page: Recovered']
mce.fatal:
  - 'CPU 2: Machine Check Exception:                4 Bank 4: b200000000070f0f'
  - 'CPU 2: Machine Check Exception: 0000000000000004'
  - '[Hardware Error]: Machine check: Processor context corrupt'
  - '[Hardware Error]: CPU:3 (19:1:1) MC5_STATUS[-|UE|MiscV|AddrV|PCC|TCC]: 0xbea0000000000108'
  - '[Hardware Error]: System Fatal error.'
  - 'Kernel panic - not syncing: Machine check from unknown source'
  - 'Kernel panic - not syncing: Timeout: Not all CPUs entered broadcast exception handler'
  - 'SError Interrupt on CPU3, code 0xbf000002 -- SError'
mce.uncorrected:
  - 'EDAC skx MC1: CPU 2: Machine Check Event: 0x0 Bank 13: 0xac00000001010090'
  - '[Hardware Error]: Deferred error, no action required.'
mce.corrected: ['EDAC sbridge MC1: CPU 2: Machine Check Event: 0 Bank 7: 8c00004000010090']
mce.of_corrected: ['mce: [Hardware Error]: Machine check events logged']
mce.logged: ['mce: [Hardware Error]: Machine check events logged']
apei.fatal: ['{2}[Hardware Error]: event severity: fatal']
apei.recoverable: ['{2}[Hardware Error]: event severity: recoverable']
apei.previous_boot: ['[Hardware Error]: event severity: fatal']
mce.routine:
  - '[Hardware Error]: CPU:3 (19:1:1) MC17_STATUS[Over|CE|MiscV|AddrV|-|-]: 0xdc2040000000011b'
  - 'EDAC amd64: Node 0: DRAM ECC disabled.'
cpu.nmi: ['NMI: PCI system error (SERR) for reason a1 on CPU 0.']
cpu.hard_lockup: ['Watchdog detected hard LOCKUP on cpu 4']
cpu.soft_lockup: ['BUG: soft lockup - CPU#3 stuck for 26s!', 'rcu: INFO: rcu_sched self-detected stall on CPU']
cpu.hung_task: ['INFO: task python3:77 blocked for more than 122 seconds.']
cpu.panic: ['Kernel panic - not syncing: Attempted to kill init! exitcode=0x0000000b']
cpu.oops:
  - 'kernel BUG at fs/inode.c:12!'
  - 'Unable to handle kernel paging request at virtual address ffff0000'
  - 'Internal error: Oops: 0000000096000005 [#2] SMP'
  - 'general protection fault: 0000 [#1] SMP'
  - 'Oops: general protection fault, probably for non-canonical address 0xdead: 0000 [#1] SMP'

disk.lost:
  - 'nvme 0000:20:00.0: Removing after probe failure status: -5'
  - 'nvme nvme3: Device not ready; aborting reset, CSTS=0x1'
  - 'md/raid:md0: Cannot continue operation (2/4 failed).'
disk.reset: ['nvme 0000:20:00.0: I/O 9 QID 0 timeout, reset controller']
disk.slow: ['nvme nvme3: I/O 9 QID 2 timeout, aborting']
disk.errors:
  - 'blk_update_request: I/O error, dev sda, sector 8'
  - 'md/raid1:md0: Disk failure on sdb1, disabling device.'
disk.read_only:
  - 'EXT4-fs (md0): Remounting filesystem read-only'
  - 'XFS (md0): Log I/O Error Detected. Shutting down filesystem'
disk.routine:
  - 'I/O error, dev loop3, sector 0'
  - 'EXT4-fs (sda2): re-mounted. Opts: errors=remount-ro'
  - 'nvme nvme0: Shutdown timeout set to 8 seconds'
  - 'ata3: failed to resume link (SControl 0)'

nic.virtual_function:
  - 'pci 0000:2a:00.2: [15b3:101e] type 00 class 0x020000'
  - 'mlx5_core 0000:2a:00.2 ens2f0v0: renamed from eth4'
  - 'mlx5_core 0000:2a:00.2 eth0: renamed from ens2f0v0'
nic.of_a_guest: ['mlx5_core 0000:2a:00.2 mlx5_9: Port: 1 Link DOWN']
nic.function_not_started: ['mlx5_core: probe of 0000:2a:00.2 failed with error -110']
nic.of_a_pod: ['mlx5_core 0000:2a:00.2 net2: Link down']
nic.failed:
  - 'mlx5_core: probe of 0000:2a:00.0 failed with error -110'
  - 'mlx5_core 0000:2a:00.0: probe with driver mlx5_core failed with error -110'
  - "mlx5_core 0000:2a:00.0: poll_health:1:(pid 0): device's health compromised"
  - 'mlx5_core: INFO: synd 0x8: unrecoverable hardware error.'
nic.not_started:
  - 'mlx5_core: probe of 0000:2a:00.0 failed with error -17'
  - 'mlx5_core 0000:2a:00.0: probe_one:1:(pid 9): mlx5_init_one failed with error code -17'
nic.hot: ['mlx5_core 0000:2a:00.0: temp_warn:1:(pid 0): High temperature on sensors']
nic.unwell:
  - 'mlx5_core 0000:2a:00.0: ENABLE_HCA(0x104) timeout. Will cause a leak of a command resource'
  - 'mlx5_core 0000:2a:00.0: Health issue observed, firmware internal error, severity(3) ERROR:'
nic.cable_error: ['mlx5_core 0000:2a:00.0: Port module event[error]: module 0, Cable error, Bus stuck']
nic.stalled:
  - 'mlx5_core 0000:2a:00.0 eth2: TX timeout detected'
  - 'NETDEV WATCHDOG: eth2 (mlx5_core): transmit queue 1 timed out'
nic.link_down: ['ice 0000:2a:00.0 eth2: NIC Link is Down']
nic.port_down_again: ['mlx5_core 0000:2a:00.0 rocep42s0: Port: 1 Link DOWN']
nic.port_down: ['mlx5_core 0000:2a:00.0 mlx5_0: Port: 1 Link DOWN']
nic.routine:
  - 'mlx5_core 0000:2a:00.0: Detected insufficient power on the PCIe slot (27W).'
  - 'mlx5_ib: module verification failed: signature and/or required key missing'
