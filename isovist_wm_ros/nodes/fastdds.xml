<?xml version="1.0" encoding="UTF-8"?>
<!-- A Fast DDS publisher writes to a 512 kB shared-memory segment, which one isovist overflows. The
     overwritten fragments are retransmitted up to 3 s later, or never. This profile adds a 16 MB
     segment, which holds several clouds. -->
<profiles xmlns="http://www.eprosima.com">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>large_shared_memory</transport_id>
      <type>SHM</type>
      <segment_size>16777216</segment_size>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="isovist_wm_ros" is_default_profile="true">
    <rtps>
      <userTransports>
        <transport_id>large_shared_memory</transport_id>
      </userTransports>
    </rtps>
  </participant>
  <!-- A response is discarded unless its client is discovered within this time (default 0.1 s). -->
  <data_writer profile_name="service">
    <qos>
      <reliability>
        <max_blocking_time><sec>5</sec></max_blocking_time>
      </reliability>
    </qos>
  </data_writer>
</profiles>
