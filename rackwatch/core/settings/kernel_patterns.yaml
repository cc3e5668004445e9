# What the kernel's lines mean. docs/kernel-log.md describes the fields.

# How the messages of the parts that we listen to start. It finds a message behind a prefix that
# cannot be read, and says whose lines may be unexplained. A pattern does not need its speaker here.
speakers:
  - 'NVRM: |(?:nvidia-nvswitch[0-9]*: )?SXid \(|detected NVSwitch |nvidia[-_]peermem'
  - '(?:nvidia|amdgpu)(?:[-_][a-z0-9]+)?: |\[drm(?::\w+(?: \[amdgpu\])?)?\] \*ERROR\* '
  - '[a-z][\w-]*(?:: probe of)? [0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7][: ]'  # Any PCI driver.
  - 'mce: |(?:\{[0-9]+\})?\[Hardware Error\]: |EDAC |Memory failure: |MCE[: ]|Uhhuh\. NMI '
  - 'NMI: (?:PCI system|IOCK) error|DMAR: \[|AMD-Vi: Event logged'
  - 'nvme ?nvme[0-9]|nvme[0-9]+(?:c[0-9]+)?n[0-9]+: |block nvme|sd [0-9]+:[0-9:]+ |ata[0-9.]+: '
  - '(?:blk_update_request|print_req_error): |(?:I/O|critical \w+) error, dev |Buffer I/O error'
  - 'md/raid|EXT4-fs |XFS \(|BTRFS '
  - '(?:NMI )?[Ww]atchdog: |BUG: |rcu: INFO: |INFO: (?:rcu_|task )|Kernel panic'
  - 'Watchdog detected |kernel BUG at |Unable to handle kernel |SError Interrupt '
  - 'NETDEV WATCHDOG: |infiniband \w+: |mlx[45]_\w+: '

# A line from one of them that has such a word, and fits no pattern, is `log.unexplained`.
alarming:
  - '\b(?:errors?|fail(?:s|ed|ure|ing)?|fatal|fault|time[d ]*out|uncorrect\w+|unrecover\w+)\b'
  - '\b(?:corrupt\w*|hung|hang|panic|not responding|overheat\w*)\b'
  - '\b(?:inaccessible|giving up)\b'

# The first that matches wins. One with no `kind` makes an event that another rule judges, or none.
# Each expression matches from the start of the message, and has an example in the tests.
# Every line meets them all, so say how it starts where you can: a leading `.*` is slow.
patterns:
  # NVIDIA's driver does not fit. It breaks these messages over several lines.
  - name: driver.unsupported
    match:
      - '^NVRM: (?:.*\bsystem)? *(?:is )?not supported by the'
      - '^NVRM: .*requires use of the NVIDIA open'
    continues: true
    kind: node.misconfigured
    severity: critical
    meaning: a GPU that its NVIDIA driver does not support
    advice: Install the driver release, and the open, proprietary or vGPU modules, that the GPU needs
  - name: driver.needs_proprietary  # It may be only the console's card, so it drains nothing.
    match: '^NVRM: .*(?:not supported by open|does not include the required GPU|Processor \(GSP\))'
    continues: true
    kind: node.misconfigured
    lasts_s: 86400
    meaning: a GPU that is too old for NVIDIA's open driver
    advice: Install the proprietary driver if jobs need that GPU
  - name: driver.legacy_gpu
    match: ['^NVRM: ignoring the legacy GPU {pci}', '^NVRM: .*supported through the NVIDIA .* Legacy']
    routine: true
  - name: driver.virtual_function
    match: '^NVRM: Aborting probe for VF {pci}'
    routine: true
  - name: driver.taken  # As is right for a card that is passed through to a virtual machine.
    match:
      - '^NVRM: GPU {pci} is already bound to (?:vfio|pci-stub)'
      - '^(?:vfio[-_]pci: add \[|pci-stub: add )10[dD][eE]:'
      - '^(?:Kernel c|C)ommand line: .*(?:vfio[-_]pci|pci[-_]stub)\.ids=\S*10[dD][eE]:'
      - '^(?:vfio-pci|pci-stub) {pci}: (?:vgaarb|enabling device|Enabling HDA|vfio_|reset(?:ting| done)|claimed)'
    routine: true
  - name: driver.displaced  # This too may be only the console's card.
    match: '^NVRM: GPU {pci} is already bound to (?:nouveau|nova)'
    kind: node.misconfigured
    lasts_s: 86400
    meaning: that another driver holds a GPU, so NVIDIA's cannot
    advice: Blacklist the nouveau or nova driver if jobs need that GPU
  - name: driver.shut_out
    match: &none_probed '^NVRM: No NVIDIA (?:devices|graphics adapter) probed'
    after: driver.displaced
    kind: node.misconfigured
    severity: critical
    meaning: that another driver holds all its GPUs
    advice: Blacklist the nouveau or nova driver, rebuild the initramfs and reboot
  - name: driver.all_taken
    match: *none_probed
    since_boot: driver.taken
    anywhere: true
    routine: true
  - name: driver.got_none  # Older releases do not say which driver was there first.
    match: *none_probed
    kind: node.misconfigured
    severity: critical
    meaning: that NVIDIA's driver got none of its GPUs, because another driver holds them
    advice: Find that driver with lspci -k, blacklist it, rebuild the initramfs and reboot
  - name: driver.fits_none
    match: '^NVRM: (?:None of the NVIDIA (?:devices|graphics adapters) were init|.*RmInitAdapter failed)'
    after: [driver.unsupported, driver.needs_proprietary, driver.no_firmware]
    continues: true
    kind: node.misconfigured
    severity: critical
    meaning: that its NVIDIA driver does not fit its GPUs
    advice: Install the driver release, and the open, proprietary or vGPU modules, that the GPUs need
  - name: driver.too_new
    match: '^NVRM: None of the NVIDIA (?:devices|graphics adapters) were init'
    after: driver.legacy_gpu
    kind: node.misconfigured
    severity: critical
    meaning: that its NVIDIA driver has dropped support for all its GPUs
    advice: Install the legacy driver branch that the kernel log names
  - name: driver.no_firmware
    match: '^nvidia {pci}: Direct firmware load for nvidia/\S+/gsp(?!_log)\S* failed'
    kind: node.misconfigured
    lasts_s: 86400
    meaning: that the NVIDIA driver's GSP firmware is missing
    advice: Install the firmware package of this driver release
  - name: driver.mismatch  # One container with libraries of its own does this on a sound node.
    match: '^NVRM: API mismatch'
    kind: node.misconfigured
    lasts_s: 3600
    meaning: a program whose NVIDIA libraries are of another version than the loaded driver
    advice: Reload the driver or reboot if it has been upgraded, or else mend the program's container
  - name: driver.wrong_kernel
    match: '^(?:nvidia|amdgpu)(?:[-_](?:uvm|modeset))?: (?:disagrees about version|version magic|Unknown symbol)'
    kind: node.misconfigured
    lasts_s: 86400
    meaning: a GPU driver that was built for another kernel
    advice: Rebuild or reinstall the driver for the running kernel
  - name: driver.peermem_misfit
    match: '^nvidia[-_]peermem: (?:disagrees about version|Unknown symbol)'
    kind: node.misconfigured
    lasts_s: 86400
    meaning: that the nvidia-peermem driver does not fit the RDMA modules
    advice: Rebuild the NVIDIA driver against the installed OFED

  # An NVIDIA GPU is lost. What only follows from a line before it is no second fault.
  - name: gpu.probe_explained
    match: &probe_failed
      - '^nvidia(?:: probe of)? {pci}:? (?:probe with driver nvidia )?failed'
    after:
      - driver.unsupported
      - driver.needs_proprietary
      - driver.legacy_gpu
      - driver.virtual_function
    routine: true
  - name: gpu.off_bus_again
    match: &off_bus
      - '^NVRM: GPU (?:at )?(?:PCI:)?{pci}:? (?:GPU )?has fallen off the bus'
      - '^NVRM: .*fallen off the bus and is not responding'
    continues: true
    after: xid.79
    routine: true
  - name: gpu.off_bus
    match: *off_bus
    continues: true
  - name: gpu.inaccessible
    match:
      - '^(?:nvidia|amdgpu) {pci}: .*change power state from .*(?:device|config space) inaccessible'
      - '^(?:nvidia|amdgpu) {pci}: not ready [0-9]+ms after .*; giving up'
    kind: gpu.lost
    severity: critical
    meaning: that it no longer answers on the PCIe bus
    advice: Power-cycle the node, and reseat the GPU if it happens again
    repair: power_cycle
  - name: gpu.unplugged
    match: &removed '^NVRM: Attempting to remove (?:device {pci}|minor device [0-9]+) with non-zero usage'
    after: [pcie.slot_down, pcie.contained, pcie.fatal]
    anywhere: true
    kind: gpu.lost
    severity: critical
    meaning: that its PCIe link went down while it was in use
    advice: Power-cycle the node, and reseat the GPU if it happens again
    repair: power_cycle
  - name: driver.unbound_in_use
    match: *removed
    kind: node.misconfigured
    lasts_s: 3600
    meaning: that a GPU was taken from its driver while in use
    advice: Stop the programs that hold the GPU, since the driver waits for them
  - name: gpu.init_failed
    match: *probe_failed
  - name: gpu.init_failed
    match: '^NVRM: (?:GPU {pci}: )?(?:RmInitAdapter failed|Failed to copy vbios|request_irq\(\) failed)'
  - name: gpu.failure_summary
    match: &summary
      - '^NVRM: (?:GPU {pci}: )?(?:rm_init_adapter.* failed|The NVIDIA probe routine failed)'
    after: [gpu.init_failed, gpu.off_bus, gpu.probe_explained, driver.fits_none, driver.unsupported,
            driver.needs_proprietary, driver.legacy_gpu]
    routine: true
  - name: gpu.init_failed
    match: *summary
  - name: peermem.error
    match: '^nvidia[-_]peermem.*\bERROR\b'
  - name: nvidia.routine
    match:
      - '^NVRM: The NVIDIA v?GPU {pci}'
      - '^NVRM: Rate limiting GSP RPC error prints'
      - '^nvidia\S*: module verification failed'  # An unsigned module, which loads all the same.
      - '^nvidia {pci}: Direct firmware load for \S+gsp_log'
    routine: true

  # PCIe. A fault at a GPU's address is that GPU's, and a port's joins the GPU's of the same minute.
  - name: pcie.corrected
    match: '^\S+ \w+:.*(?:AER: (?:Multiple )?|severity=)Correct(?:ed|able)'
    routine: true
  - name: gpu.pcie_fatal
    match:
      - '^(?:nvidia|amdgpu) {pci}: .*severity=Uncorrect\w+ \(Fatal\)'
      - '^amdgpu {pci}: .*PCI error: detected callback, state\([23]\)'
    kind: gpu.hardware_error
    severity: critical
    meaning: a fatal PCIe error
    advice: Reboot the node, and reseat the GPU or its riser if it happens again
    repair: reboot
  - name: gpu.pcie_cut_off  # The kernel says this after harmless errors too, hence `after`.
    match: '^(?:nvidia|amdgpu) {pci}: (?:AER: )?[Cc]an.t recover'
    after: [pcie.fatal, pcie.contained, apei.fatal]
    anywhere: true
    kind: gpu.hardware_error
    severity: critical
    meaning: a fatal PCIe error from which it cannot recover
    advice: Reboot the node, and reseat the GPU or its riser if it happens again
    repair: reboot
  - name: gpu.pcie_error
    match:
      - '^(?:nvidia|amdgpu) {pci}: .*(?:severity=Uncorrect|[Cc]an.t recover|aer_uncor_severity)'
      - '^amdgpu {pci}: .*PCI error: detected callback'
    kind: gpu.hardware_error
    lasts_s: 3600
    meaning: an uncorrected PCIe error
    advice: Run diagnostics on the GPU, and reseat it if it happens again
  - name: pcie.fatal
    match:
      - '^\S+ \w+:.*AER: (?:Multiple )?Uncorrect\w+ \(Fatal\) error (?:message )?received(?::| from)(?: {pci})?'
      - '^\S+ {pci}: .*severity=Uncorrect\w+ \(Fatal\)'
      - '^\S+ \w+:.*DPC:? .*ERR_FATAL (?:detected|received from {pci})'
    kind: node.hardware_error
    severity: critical
    meaning: a fatal PCIe error
    advice: Find the device with lspci, reboot the node, and reseat the device if it happens again
    repair: reboot
  - name: pcie.contained  # The link is taken down, and may come back. A pulled disk does this too.
    match:
      - '^\S+ \w+:.*DPC: containment event.* received from {pci}'
      - '^\S+ {pci}(?::pcie\w+)?: DPC:? (?:containment event|.* (?:detected|triggered))'
    kind: node.hardware_error
    lasts_s: 86400
    meaning: a PCIe link that was cut to contain an error
    advice: Check that the device behind the port has come back
  - name: pcie.not_recovered
    match: '^\S+ {pci}: (?:AER: )?(?:[Dd]evice recovery failed|subordinate device reset failed)'
    after: [pcie.fatal, pcie.contained, gpu.pcie_fatal]
    anywhere: true
    kind: node.hardware_error
    severity: critical
    meaning: a PCIe device that did not recover from an error
    advice: Find the device with lspci, reboot the node, and reseat the device if it happens again
    repair: reboot
  - name: pcie.uncorrected
    match:
      - '^\S+ \w+:.*AER: (?:Multiple )?Uncorrect\w+ \(Non-Fatal\) error (?:message )?received(?::| from)(?: {pci})?'
      - '^\S+ {pci}: .*(?:severity=Uncorrect\w+ \(Non-Fatal\)|AER: [Dd]evice recovery failed)'
    kind: node.hardware_error
    lasts_s: 3600
    meaning: an uncorrected PCIe error that was not fatal
    advice: Find the device with lspci, and reseat it if it happens again
  - name: pcie.slot_down  # A pulled disk does this too.
    match: '^\S+ {pci}(?::pcie\w+)?: (?:pciehp: )?Slot\([^)]*\): (?:Link Down(?!/Up)|Card not present|Power fault)'
    kind: node.hardware_error
    lasts_s: 3600
    meaning: a PCIe slot that has lost its device
    advice: Unless someone pulled it, find what is missing with lspci, and reseat it
  - name: pcie.routine
    match:
      - '^\S+ \w+:.*(?:error status/mask=|AER: +Error of this Agent|(?:found no|can.t find) (?:error details|device))'
      - '^\S+ \w+:.*(?:DPC:? error containment capabilities|AER: broadcast )'
      - '^\S+ \w+:.*(?:BAR [0-9]+|ROM|bridge window).*(?:failed to assign|can.t assign|no space)'
      - '^\S+ {pci}: (?:AER: )? *\[ ?[0-9]+\] '  # The name of one bit of an error's status.
      - '^(?:snd|i801|lpc_ich|intel_|ipmi|mei_|i2c|shpchp|ast |mgag200|xhci|ehci|ccp )'  # No job needs these.
      - '^\S+ \w+:.*(?:VPD access failed|Direct firmware load for |Failed to check link status)'
    routine: true
  - name: pcie.inaccessible
    match:
      - '^\S+ {pci}: .*change power state from .*(?:device|config space) inaccessible'
      - '^\S+ {pci}: not ready [0-9]+ms after .*; giving up'
    kind: node.hardware_error
    lasts_s: 86400
    meaning: a PCIe device that no longer answers
    advice: Find the device with lspci, and power-cycle the node if jobs need it

  # AMD's GPUs.
  - name: amdgpu.routine  # A running total may be of errors from long ago.
    match:
      - '^amdgpu.*(?:\b0 (?:new )?(?:uncorrectable|deferred)|\bcorrectable) hardware errors'
      - '^amdgpu.*(?:hardware errors detected in total|\[Hardware Error\]: )'
      - '^amdgpu.*(?:ras|RAS|RAP|SECUREDISPLAY).* (?:is not available|initialized successfully)'
    routine: true
  - name: amdgpu.memory_error
    match: '^amdgpu {pci}: .*uncorrectable hardware errors detected in +(?i:umc)'
    kind: gpu.memory_failing
    severity: critical
    meaning: an uncorrectable memory error
    advice: Reboot the node, and replace the GPU if it happens again
    repair: reboot
  - name: amdgpu.bad_pages
    match: '^amdgpu {pci}: .*(?:Saved bad pages .* reaches threshold|RAS records:.* exceed threshold|GPU is (?:in )?RMA)'
    kind: gpu.memory_failing
    severity: critical
    meaning: more bad memory pages than it can retire
    advice: Replace the GPU
    repair: person
  - name: amdgpu.many_bad_pages
    match: '^(?:amdgpu {pci}: |amdgpu: |\[drm).*RAS records:.* exceeds 90% of threshold'
    kind: gpu.memory_failing
    lasts_s: 86400
    meaning: nearly as many bad memory pages as it can retire
    advice: Plan to replace the GPU
  - name: amdgpu.ras_fatal
    match: '^amdgpu {pci}: .*uncorrectable hardware error'
    kind: gpu.hardware_error
    severity: critical
    meaning: an uncorrectable hardware error
    advice: Reboot the node, and replace the GPU if it happens again
    repair: reboot
  - name: amdgpu.poison
    match: '^amdgpu {pci}: .*(?:deferred hardware errors|[Pp]oison (?:is created|consumption))'
    kind: gpu.memory_failing
    lasts_s: 3600
    meaning: a contained memory error
    advice: Restart the application, and read the bad pages with amd-smi
  - name: amdgpu.lost
    match:
      - '^amdgpu(?: {pci})?: .*(?:GPU reset(?:\([0-9]+\))? failed|ASIC reset failed|GPU Recovery Failed)'
      - '^amdgpu(?: {pci})?: .*(?:GPU reset end with ret = -|device lost from bus|Fatal error during GPU init)'
      - '^amdgpu(?:: probe of)? {pci}:? (?:probe with driver amdgpu )?failed with error'
    kind: gpu.lost
    severity: critical
    meaning: that it failed to start or to reset
    advice: Reboot the node, and replace the GPU if it happens again
  - name: amdgpu.reset  # All the GPUs of an XGMI hive are reset with the one at fault.
    match: '^amdgpu(?: {pci})?: .*GPU reset begin'
    kind: gpu.hardware_error
    consequence: true
    meaning: a reset by its driver, which ends the work on it
    advice: Read the lines before it for the cause, and run diagnostics if it recurs
  - name: amdgpu.page_fault
    match: '^(?:amdgpu {pci}: |amdgpu: |\[drm:amdgpu).*(?:\] (?:no-retry |retry )?page fault|but soft recovered)'
    kind: gpu.application_error
    severity: info
    meaning: a page fault or a stall in an application
    advice: Restart the application
  - name: amdgpu.hang
    match: '^(?:amdgpu {pci}: |amdgpu: |\[drm:amdgpu).*(?:ring \S+ timeout|qcm fence wait loop timeout)'
    kind: gpu.hardware_error
    consequence: true
    meaning: a queue that has hung
    advice: Run diagnostics on the GPU if different jobs do this
  - name: amdgpu.smu_stuck  # A reset often mends it, and one that fails says so.
    match: '^amdgpu(?: {pci})?: .*SMU: (?:I.m not done with your|No response|response:0xFFFFFFFF)'
    kind: gpu.hardware_error
    consequence: true
    lasts_s: 3600
    meaning: that its power management firmware does not answer
    advice: Reset the GPU, and update its firmware if it happens again
  - name: amdgpu.throttled  # Not for PPT, which is power, or VR, which some cards say at each boot.
    match: '^amdgpu {pci}: .*WARN: GPU (?:thermal throttling|is throttled.*(?:SOC|HBM|Prochot))'
    kind: gpu.thermal_throttle
    meaning: that it is slowing down because of heat
    advice: Check its cooling
  - name: amdgpu.overheated
    match: '^amdgpu {pci}: .*(?:GPU over temperature range|GPU HW Critical Temperature Fault)'
    kind: gpu.hardware_error
    severity: critical
    meaning: a temperature at which it shuts the node down
    advice: Mend its cooling
    repair: person

  # Machine checks and DIMMs.
  - name: memory.corrected
    match:
      - '^EDAC (?:\S+ (?:[0-9]+ )?CE\b|.*HANDLING MCE)'
      - '^(?:Memory failure|MCE): .*(?:[Ss]oft.?offlin|already hardware poisoned|unpoison)'
    routine: true
  - name: memory.uncorrected
    match: '^EDAC \S+ (?:[1-9][0-9]* )?UE\b'
    kind: node.hardware_error
    severity: critical
    meaning: an uncorrectable error in a DIMM
    advice: Replace the DIMM that the line or the BMC's event log names
  - name: memory.corrupted
    match:
      - '^(?:Memory failure|MCE)\b.*(?:hardware memory corruption|recovery action for .*: Failed)'
      - '^mce: Uncorrected hardware memory error'
    kind: node.hardware_error
    severity: critical
    meaning: that a program has used corrupted memory
    advice: Replace the DIMM that the BMC's event log names
  - name: memory.page_retired
    match: '^(?:Memory failure|MCE)\b.*recovery action for'
    kind: node.hardware_error
    lasts_s: 86400
    meaning: a page of memory that has failed and is no longer used
    advice: Look for a failing DIMM in the BMC's event log
  # A record reads `MCG Bank N: STATUS`. Old kernels call each an exception, so the bits decide:
  # MCIP (in an exception) is 4 in MCG's last digit; UC (uncorrected) is 2 in STATUS's first, and
  # PCC (context corrupt) 2 in its second.
  - name: mce.fatal
    match:
      - '^{mce}\w*[4-7c-f](?: Bank [0-9]+: (?:0x)?(?:[abef]|[89cd][2367abef])|$)'
      - '^(?:mce: )?(?:\[Hardware Error\]: )?Machine check: '
      - '^\[Hardware Error\]: CPU:.*_STATUS\[[^\]]*\|UE\|[^\]]*PCC'
      - '^\[Hardware Error\]: (?:System Fatal error|Uncorrected, software (?:restartable|containable))'
      - '^Kernel panic - not syncing: .*(?:[Mm]achine check|MCA synchronization|Fatal hardware error)'
      - '^Kernel panic - not syncing: Timeout: (?:Not all CPUs entered|Monarch CPU|Subject CPUs)'
      - '^(?:SError Interrupt on CPU|Kernel panic - not syncing: Asynchronous SError)'
    kind: node.hardware_error
    severity: critical
    meaning: a machine check that was not corrected
    advice: Replace the CPU or the DIMM that the BMC's event log names
  - name: mce.uncorrected  # Found by polling, as at the boot after a crash.
    match:
      - '^{mce}\w+ Bank [0-9]+: (?:0x)?[abef]'
      - '^\[Hardware Error\]: (?:Deferred error|CPU:.*_STATUS\[[^\]]*\|(?:UE|Deferred)\b)'
    kind: node.hardware_error
    lasts_s: 86400
    meaning: an uncorrected machine check that nothing has yet run into, or one from before its boot
    advice: Look for the part in the BMC's event log
  - name: mce.corrected
    match: '^{mce}\w+ Bank [0-9]+: '
    routine: true
  - name: mce.of_corrected
    match: &logged '^mce: \[Hardware Error\]: Machine check events logged'
    after: [memory.corrected, mce.corrected]
    routine: true
  - name: mce.logged  # It does not say how grave they were. Nearly all are corrected.
    match: *logged
    kind: node.hardware_error
    severity: info
    meaning: that it has logged machine checks, which were probably corrected
    advice: Read them with ras-mc-ctl --errors if they keep coming
  - name: apei.fatal
    match: '^\{[0-9]+\}\[Hardware Error\]: event severity: fatal'
    kind: node.hardware_error
    severity: critical
    meaning: a fatal hardware error, by way of its firmware
    advice: Find the part in the lines that follow, or in the BMC's event log
  - name: apei.recoverable
    match: '^\{[0-9]+\}\[Hardware Error\]: event severity: recoverable'
    kind: node.hardware_error
    lasts_s: 86400
    meaning: an uncorrected hardware error from which it could recover
    advice: Find the part in the lines that follow, or in the BMC's event log
  - name: apei.previous_boot  # The boot error record has no sequence number.
    match: '^\[Hardware Error\]: event severity: (?:fatal|recoverable)'
    kind: node.hardware_error
    lasts_s: 86400
    meaning: that a hardware error ended its previous boot
    advice: Find the part in the lines that follow, or in the BMC's event log
  - name: mce.routine  # The details of a record, whose gravity another of its lines gives.
    match:
      - '^.*\[Hardware Error\]: '
      - '^EDAC .*(?:Failed to register|No ECC|ECC disabled|err_code|Err_code)'
    routine: true
  - name: cpu.nmi
    match: '^NMI: (?:PCI system|IOCK) error'
    kind: node.hardware_error
    lasts_s: 86400
    meaning: a hardware error by a non-maskable interrupt
    advice: Look for the part in the BMC's event log

  # Lock-ups. Heavy load or a paused virtual machine causes the soft ones too.
  - name: cpu.hard_lockup
    match: '^(?:.*Watchdog detected hard|Kernel panic - not syncing: Hard) LOCKUP'
    kind: node.hardware_error
    severity: critical
    meaning: a CPU that has stopped taking interrupts
    advice: Save the kernel log, and reboot the node
    repair: reboot
  - name: cpu.soft_lockup
    match: ['^.*BUG: soft lockup', '^.*INFO: rcu_\w+ (?:self-)?detected stalls?']
    kind: node.hardware_error
    lasts_s: 3600
    meaning: a CPU that was stuck in the kernel
    advice: Read the call trace in the kernel log, and reboot the node if it goes on
  - name: cpu.hung_task  # A slow network file system is the usual cause.
    match: '^INFO: task .* blocked (?:in I/O wait )?for more than [0-9]+ seconds'
    kind: node.hardware_error
    severity: info
    meaning: a task that has waited in the kernel for minutes
    advice: Read the call trace in the kernel log if jobs hang
  - name: cpu.panic
    match: '^Kernel panic - not syncing'
    kind: node.hardware_error
    severity: critical
    meaning: a kernel panic
    advice: Save the kernel log or the crash dump, and reboot the node
    repair: reboot
  - name: cpu.oops
    match:
      - '^(?:BUG: (?:unable to handle|kernel NULL pointer)|Unable to handle kernel |kernel BUG at )'
      - '^[A-Za-z][^\[]*: [0-9a-f]{1,16} \[#[0-9]+\]'  # Every trap ends in its code and a count.
    kind: node.hardware_error
    lasts_s: 86400
    meaning: a crash in the kernel
    advice: Read the call trace in the kernel log, and reboot the node when it is idle

  # Disks.
  - name: disk.lost
    match:
      - '^nvme (?:nvme[0-9]+|{pci}): (?:Removing after probe failure|Disabling device after reset failure)'
      - '^nvme (?:nvme[0-9]+|{pci}): Device not ready; aborting (?:reset|initialisation)'
      - '^md/raid.*(?:failing array|Cannot continue operation)'
    kind: node.hardware_error
    severity: critical
    meaning: that a disk is lost
    advice: Power-cycle the node, and replace the disk if it stays away or goes again
    repair: power_cycle
  - name: disk.reset  # Most come back. One that does not says so in the pattern above.
    match: '^nvme (?:nvme[0-9]+|{pci}): (?:controller is down|I/O .* timeout, (?:reset|disable) controller)'
    kind: node.hardware_error
    lasts_s: 86400
    meaning: an NVMe disk that stopped answering and is being reset
    advice: Check it with nvme smart-log, and replace it if it happens again
  - name: disk.slow
    match: '^nvme (?:nvme[0-9]+|{pci}): I/O .* timeout, (?:aborting|completion polled)'
    kind: node.hardware_error
    times: 3
    lasts_s: 3600
    meaning: an NVMe disk whose commands keep timing out
    advice: Check it with nvme smart-log, and update its firmware
  - name: disk.errors
    match:
      - '^(?:\w+: )?(?:critical medium|I/O) error, dev (?P<disk>nvme\w+|sd[a-z]+),'
      - '^md/raid.*Disk failure on (?P<disk>\w+)'
    kind: node.hardware_error
    lasts_s: 86400
    meaning: a disk that fails to read or write
    advice: Check it with smartctl, and replace it
  - name: disk.read_only  # It may be one pod's network volume, so it drains nothing.
    match:
      - '^EXT4-fs \((?P<disk>(?!loop|nbd)[^)]+)\): Remounting filesystem read-only'
      - '^XFS \((?P<disk>(?!loop|nbd)[^)]+)\): (?!User initiated).*Shutting down filesystem'
    kind: node.hardware_error
    lasts_s: 86400
    meaning: a file system that has stopped after errors
    advice: Check its disk, and repair the file system
  - name: disk.routine
    match:
      - '^.*error(?:,? (?:on )?dev(?:ice)? (?:loop|sr|fd|nbd|zram)[0-9]|(?<=operation not supported error))'
      - '^(?:EXT4-fs .*errors=|BTRFS info)'
      - '^nvme nvme[0-9]+: (?:Shutdown timeout set|failed to set APST|Failed to (?:read smart log|configure AEN))'
      - '^(?:ata[0-9.]+: (?:failed to resume link|SATA link down)|sd .*Asking for cache data failed)'
    routine: true

  # Network adapters.
  - name: nic.virtual_function  # By Mellanox's device numbers for them, or by udev's names.
    match:
      - '^pci {pci}: \[15b3:101[2468ace]\]'
      - '^\S+ {pci} (?:\w+v[0-9]+: (?:renamed|.*Link )|\S+: renamed from \w+v[0-9]+\b)'
    routine: true
  - name: nic.of_a_guest  # It comes and goes with its pod or virtual machine.
    match: '^\S+ {pci} \S+: .*Link (?:is )?(?i:down)'
    since_boot: nic.virtual_function
    routine: true
  - name: nic.function_not_started  # The adapter's other functions may be sound.
    match: '^mlx5_core(?:: probe of)? {pci}.*(?:failed with error (?:code )?-|initializing state, aborting)'
    since_boot: nic.virtual_function
    kind: node.hardware_error
    lasts_s: 3600
    meaning: a virtual network adapter that its driver could not start
    advice: Create the adapter's virtual functions again if jobs need it
  - name: nic.of_a_pod  # Multus names a pod's further interfaces so.
    match: '^\S+ {pci} net[1-9][0-9]*: (?:NIC )?Link (?:is )?[Dd]own'
    routine: true
  - name: nic.failed
    match:
      - '^mlx5_core(?:: probe of)? {pci}.*(?:(?:one|mlx5_core|\.[0-7]) failed with error (?:code )?-110|initializing state, aborting)'
      - '^mlx5_core(?: {pci})?: .*(?:device.s health compromised|Fatal error [0-9]+ detected)'
      - '^mlx5_core(?: {pci})?: .*(?:health recovery (?:flow aborted|failed)|unrecoverable hardware error)'
    kind: node.hardware_error
    severity: critical
    meaning: a network adapter whose firmware has stopped
    advice: Power-cycle the node, and update or replace the adapter if it happens again
    repair: power_cycle
  - name: nic.not_started  # Not by a timeout, so its settings may be the cause.
    match:
      - '^mlx5_core(?:: probe of)? {pci}:? (?:probe with driver mlx5_core )?failed with error'
      - '^mlx5_core {pci}: .*mlx5_(?:init|load)_one failed'
    kind: node.hardware_error
    lasts_s: 86400
    meaning: a network adapter that its driver could not start
    advice: Read the lines before it for the cause, and power-cycle the node if jobs need the adapter
  - name: nic.hot
    match: '^mlx5_core {pci}: .*High [Tt]emperature'
    kind: node.hardware_error
    lasts_s: 3600
    meaning: a network adapter or transceiver that is too hot
    advice: Check the air flow over it
  - name: nic.unwell
    match:
      - '^mlx5_core(?: {pci})?: .*(?:Will cause a leak of a command resource|synd 0x[1-9a-f])'
      - '^mlx5_core {pci}: .*Health issue observed.*severity\([0-3]\)'
    kind: node.hardware_error
    lasts_s: 86400
    meaning: an error in a network adapter's firmware
    advice: Read devlink health, and update the firmware
  - name: nic.cable_error
    match: '^mlx5_core {pci}: .*Port module event.*Cable error'
    kind: link.errors
    lasts_s: 3600
    meaning: a fault in its cable or transceiver
    advice: Reseat the cable, and then replace it
  - name: nic.stalled
    match:
      - '^mlx5_core \S+ (?P<part>[\w.-]+): (?:TX timeout detected|NETDEV WATCHDOG)'
      - '^NETDEV WATCHDOG: (?P<part>[\w.-]+) \(mlx5_core\)'
    kind: link.errors
    meaning: a transmit queue that has stalled
    advice: Look for pause storms on its switch port, and read devlink health
  - name: nic.link_down
    match: '^(?:mlx5_core|ice|i40e|ixgbe|bnxt_en) {pci}:? (?P<part>[\w.-]+): (?:NIC )?Link (?:is )?[Dd]own'
    kind: link.flapping
    times: 3
    within_s: 43200
    lasts_s: 28800
    meaning: that its link keeps dropping
    advice: Clean or replace its cable or transceiver
  - name: nic.port_down_again  # RoCE tells of one drop twice, as the interface's and the port's.
    match: &port_down '^\S+ {pci} (?P<part>[\w.-]+): Port: (?P<port>[0-9]{1,4}) Link DOWN'
    since_boot: nic.link_down
    routine: true
  - name: nic.port_down
    match: *port_down
    kind: link.flapping
    times: 3
    within_s: 43200
    lasts_s: 28800
    meaning: that its link keeps dropping
    advice: Clean or replace its cable or transceiver
  - name: nic.routine
    match:
      - '^mlx5_core .*(?:print_health_info|ACCESS_REG.* failed|insufficient power on the PCIe slot)'
      - '^mlx5_\w+: module verification failed'
    routine: true
