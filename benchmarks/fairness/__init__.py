"""How late one tenant's answers are while another does wide work."""
