name: averaged_muon
