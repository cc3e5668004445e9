# Limits from published descriptions of each platform. Some come from trade articles and disagree
# with vendors' data sheets, so check them against your own and override them in the site file.

# Each rule's own defaults, which suit an air-cooled server of unknown make.
generic: {}

hgx-8:
  rules:
    node.inventory: {gpus: 8}
    gpu.overheating: {limit_c: 85}

gb200-nvl72:
  rules:
    node.inventory: {gpus: 4}
    gpu.overheating: {limit_c: 75}
    coolant.low_flow: {nominal_lpm: 80}
    coolant.temperature: {supply_min_c: 20, supply_max_c: 25}
    coolant.pressure: {drop_max_kpa: 150}
    power.overload: {rack_limit_kw: 120, shelf_limit_kw: 30}

# The same rack at a warm-water site.
gb200-nvl72-warm:
  base: gb200-nvl72
  rules:
    gpu.overheating: {limit_c: 85}
    coolant.low_flow: {nominal_lpm: 130}
    coolant.temperature: {supply_max_c: 45}

# 72 GPUs at 1.4 kW in place of 1.2 kW. The power limits are scaled from that, not published.
gb300-nvl72:
  base: gb200-nvl72
  rules:
    power.overload: {rack_limit_kw: 140, shelf_limit_kw: 35}

# Cabinets of 64 cards of many makes. No coolant or power figures are published.
t-cluster-512:
  rules:
    gpu.overheating: {limit_c: 85}

# Tanks have no cold plates to starve, but the fluid must cover the boards.
immersion:
  rules:
    gpu.overheating: {limit_c: 85}
    coolant.low_flow: {level_min_pct: 80}
