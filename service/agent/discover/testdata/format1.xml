<topology>
  <object type="Machine" cpuset="0x00000001,,0x00000003" online_cpuset="0x00000001,,0x00000001" complete_cpuset="0x00000001,,0x00000003">
    <distances nbobjs="2" relative_depth="1" latency_base="10.000000">
      <latency value="1.000000"/><latency value="2.100000"/><latency value="2.100000"/><latency value="1.000000"/>
    </distances>
    <object type="NUMANode" os_index="0" cpuset="0x00000003" local_memory="1073741824">
      <object type="Socket" os_index="0" cpuset="0x00000003">
        <object type="Cache" depth="3" cpuset="0x00000003">
          <object type="Core" cpuset="0x00000003">
            <object type="PU" os_index="0" cpuset="0x00000001"/>
            <object type="PU" os_index="1" cpuset="0x00000002"/>
          </object>
        </object>
      </object>
    </object>
    <object type="NUMANode" os_index="8" cpuset="0x00000001,,0x0" local_memory="1073741824">
      <object type="Socket" os_index="8" cpuset="0x00000001,,0x0">
        <object type="Cache" depth="2" cpuset="0x00000001,,0x0">
          <object type="Core" cpuset="0x00000001,,0x0"><object type="PU" os_index="64" cpuset="0x00000001,,0x0"/></object>
        </object>
      </object>
    </object>
  </object>
</topology>
