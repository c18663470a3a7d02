<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
  <object type="Machine" cpuset="0x0000000f" complete_cpuset="0x0000001f">
    <object type="Package" os_index="0" cpuset="0x00000003" gp_index="2">
      <info name="CPUModel" value="Example CPU"/>
      <object type="NUMANode" os_index="2" subtype="HBM" cpuset="0x00000003" local_memory="1073741824"/>
      <object type="NUMANode" os_index="4" cpuset="0x00000003" local_memory="4294967296">
        <page_type size="4096" count="1000"/>
        <page_type size="2097152" count="8"/>
      </object>
      <object type="NUMANode" os_index="9" subtype="GPUMemory" cpuset="0x00000003" local_memory="2147483648"/>
      <object type="L3Cache" cpuset="0x00000003">
        <object type="Core" cpuset="0x00000003">
          <object type="PU" os_index="0" cpuset="0x00000001"/>
          <object type="PU" os_index="1" cpuset="0x00000002"/>
        </object>
      </object>
      <object type="Bridge" bridge_type="0-1" bridge_pci="0000:[10-12]">
        <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[11-11]" pci_busid="0000:10:01.0">
          <object type="PCIDev" pci_busid="0000:11:00.0" pci_type="0302 [10de:2330] [0000:0000] a1">
            <object type="OSDev" gp_index="20" name="cuda0" osdev_type="5">
              <info name="CUDAGlobalMemorySize" value="1048576"/>
            </object>
            <object type="OSDev" gp_index="21" name="nvml0" osdev_type="1">
              <info name="GPUModel" value="Example GPU"/>
            </object>
          </object>
        </object>
        <object type="PCIDev" gp_index="30" pci_busid="0000:10:02.0" pci_type="0680 [10de:22a3] [0000:0000] a1"/>
        <object type="PCIDev" pci_busid="0000:10:03.0" pci_type="0207 [15b3:1021] [0000:0000] 00">
          <object type="OSDev" name="ib0" osdev_type="2"/>
          <object type="OSDev" name="mlx5_0" osdev_type="3"/>
        </object>
      </object>
    </object>
    <object type="Package" os_index="1" cpuset="0x0000000c" gp_index="3">
      <object type="NUMANode" os_index="5" cpuset="0x0000000c" local_memory="4294967296"/>
      <object type="Core" cpuset="0x00000004"><object type="PU" os_index="2" cpuset="0x00000004"/></object>
      <object type="Core" cpuset="0x00000008"><object type="PU" os_index="3" cpuset="0x00000008"/></object>
      <object type="Bridge" bridge_type="0-1" bridge_pci="0000:[80-81]">
        <object type="PCIDev" gp_index="31" pci_busid="0000:80:02.0" pci_type="0680 [10de:22a3] [0000:0000] a1"/>
        <object type="PCIDev" pci_busid="0000:80:01.0" pci_type="0302 [10de:2330] [0000:0000] a1">
          <object type="OSDev" gp_index="22" name="nvml1" osdev_type="1"/>
        </object>
      </object>
    </object>
    <object type="Bridge" bridge_type="0-1" bridge_pci="0001:[00-00]">
      <object type="PCIDev" pci_busid="0001:00:01.0" pci_type="1200 [1002:74a0] [0000:0000] 00">
        <object type="OSDev" gp_index="40" name="rsmi0" osdev_type="1"/>
        <object type="OSDev" gp_index="41" name="rsmi1" osdev_type="1"/>
      </object>
    </object>
  </object>
  <distances2 type="NUMANode" nbobjs="2" kind="5" name="NUMALatency" indexing="os">
    <indexes>4 5 </indexes>
    <u64values>10 21 </u64values>
    <u64values>21 10 </u64values>
  </distances2>
  <distances2hetero nbobjs="5" kind="25" name="NVLinkBandwidth">
    <indexes>OSDev:21 OSDev:22 PCIDev:30 </indexes>
    <indexes>PCIDev:31 Package:2 </indexes>
    <u64values>1000000 0 50000 25000 9  0 1000000 0 50000 9  50000 0 0 0 0  25000 50000 0 0 0  9 9 0 0 0</u64values>
  </distances2hetero>
  <distances2 type="OSDev" nbobjs="2" kind="9" name="XGMIBandwidth" indexing="gp">
    <indexes>40 41 </indexes>
    <u64values>1000000 100000 100000 1000000 </u64values>
  </distances2>
</topology>
