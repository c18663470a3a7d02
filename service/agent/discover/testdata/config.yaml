devices:
  - match: {vendor: 15b3, class: 0207}
    resource: example.com/infiniband
    attributes: {fabric: a}
  - match: {address: "80:01.0"}
    numa: [4]
    unhealthy: true
  - match: {vendor: "0x1002"}
    ignore: true
  - match: {vendor: 10DE, device: 22a3, address: "0000:10:02.0"}
    resource: example.com/switch
    kind: accelerator
numaNodes:
  - {id: 2, kind: dram}
