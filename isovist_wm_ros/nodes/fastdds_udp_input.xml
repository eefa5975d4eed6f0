<?xml version="1.0" encoding="UTF-8"?>
<!-- fastdds.xml for a node that receives large clouds. The size of a shared-memory segment is its
     publisher's setting, but that of a socket buffer is the subscriber's. So these subscriptions
     accept only UDP, with a buffer as large as net.core.rmem_max allows. -->
<profiles xmlns="http://www.eprosima.com">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>large_shared_memory</transport_id>
      <type>SHM</type>
      <segment_size>16777216</segment_size>
    </transport_descriptor>
    <transport_descriptor>
      <transport_id>large_udp</transport_id>
      <type>UDPv4</type>
      <receiveBufferSize>67108864</receiveBufferSize>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="isovist_wm_ros" is_default_profile="true">
    <rtps>
      <listenSocketBufferSize>67108864</listenSocketBufferSize>
      <userTransports>
        <transport_id>large_shared_memory</transport_id>
        <transport_id>large_udp</transport_id>
      </userTransports>
    </rtps>
  </participant>
  <data_reader profile_name="udp_input" is_default_profile="true">
    <unicastLocatorList>
      <locator><udpv4><address>0.0.0.0</address></udpv4></locator>
    </unicastLocatorList>
  </data_reader>
  <!-- ROS's own graph subscription does not allow a locator list. -->
  <data_reader profile_name="ros_discovery_info"/>
  <!-- A response is discarded unless its client is discovered within this time (default 0.1 s). -->
  <data_writer profile_name="service">
    <qos>
      <reliability>
        <max_blocking_time><sec>5</sec></max_blocking_time>
      </reliability>
    </qos>
  </data_writer>
</profiles>
