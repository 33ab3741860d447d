"""HAServiceProtocol: the state of one NameNode or ResourceManager, and changing it."""
